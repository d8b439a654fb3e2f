"""`Generative`: train any model of bit strings, and score all of them alike."""

import copy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qtorch import born
from qtorch.baselines.generative import BitModel
from qtorch.support.checks import check_positive
from qtorch.support.precision import full_precision
from qtorch.tasks.findings import Findings
from qtorch.tasks.generative import pictures
from qtorch.tasks.generative.machines import Bandwidths, IQPModel, as_spins
from qtorch.tasks.training import Task

MIN_GAIN = {"nll": 1e-3, "mmd": 1e-2}  # of the validation loss, for an epoch not to have stalled
VALIDATION_SHARE = 4  # validation takes this many times fewer masks and samples than the test
LAST_LR_SHARE = 0.01  # what all stalls together leave of the learning rate
DEFAULT_ROWS = 1000
ROWS_AT_ONCE = 10_000


class Generative(Task):
    """Fit a model to batches (bits (rows, n), conditions (rows,)), with a copy for each condition.

    The test logs `mmd`, which is `born.mmd` within each condition, and `nll` in nats per row if
    the model has a likelihood. Runs with one `seed` use the same masks. Validation logs whichever
    of the two the model is judged by, also as `loss`. An epoch that barely improves on it has
    stalled, and lowers the learning rate.

    Args:
        net: a `BitModel`, which is a trainable distribution over bit strings.
        n_conditions: how many conditions there are.
        lr: the first learning rate, of AdamW unless the model names another optimiser.
        weight_decay: the weight decay of that optimiser.
        stalls: training stops after this many stalled epochs, which together lower the rate a
            hundredfold.
        sigma: the bandwidths of the `mmd` score, as for `born.mmd`.
        masks: the number of masks of that score.
        samples: its number of samples from the model, or of z for an IQP machine.
        seed: picks the masks and the samples.
    """

    needs_float32_weights = True
    shares: Tensor  # of the conditions among the training rows; zero until `start`
    best_loss: Tensor
    n_stalls: Tensor

    def __init__(
        self,
        net: BitModel,
        n_conditions: int = 1,
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        stalls: int = 4,
        sigma: Bandwidths = None,
        masks: int = 6000,
        samples: int = 2000,
        seed: int = 0,
    ) -> None:
        super().__init__(lr, weight_decay)
        if not isinstance(net, BitModel):
            raise ValueError(f"net must be a BitModel such as BornModel, got {type(net).__name__}")
        check_positive(n_conditions=n_conditions, stalls=stalls, masks=masks, samples=samples)
        self.nets: Any = nn.ModuleList(copy.deepcopy(net) for _ in range(n_conditions))
        self.optimizer = net.optimizer
        self.stalls, self.sigma, self.seed = stalls, sigma, seed
        self.masks, self.samples = masks, samples
        self.register_buffer("shares", torch.zeros(n_conditions))
        self.register_buffer("best_loss", torch.tensor(torch.inf))
        self.register_buffer("n_stalls", torch.tensor(0))
        self._start_seconds = 0.0

    def _by_condition(self, bits: Tensor, conditions: Tensor) -> Iterator[tuple[BitModel, Tensor]]:
        """Each model that has rows here, and their bits."""
        if bits.shape[1:] != (n_wires := self.nets[0].n_wires,):
            raise ValueError(f"the model has {n_wires} wires, but the bits are {tuple(bits.shape)}")
        for number in conditions.unique().tolist():
            yield self.nets[number], bits[conditions == number].to(self.shares.dtype)

    def start(self, bits: Tensor, conditions: Tensor) -> None:
        """Set what has a closed form. `fit` calls this with a data module's training split.

        Args:
            bits: the training rows, `(rows, n)` of 0 and 1.
            conditions: the number of each row's condition, `(rows,)`.
        """
        started = time.perf_counter()
        for net, own in self._by_condition(bits, conditions):
            net.start(own)
        self.shares.copy_(conditions.bincount(minlength=len(self.nets)) / len(conditions))
        self._start_seconds = time.perf_counter() - started

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        if not self.shares.any():
            if not (splits := getattr(getattr(self.trainer, "datamodule", None), "splits", None)):
                raise ValueError("without a qtorch data module, first call start(bits, conditions)")
            self.start(*(tensor.to(self.device) for tensor in splits["train"]))
        if not self.nets[0].takes_steps:
            self.trainer.fit_loop.max_epochs = 0

    def configure_optimizers(self) -> Any:
        """Without the cosine schedule, since it is not known when training will stop."""
        configured = super().configure_optimizers()
        return configured[0] if isinstance(configured, tuple) else configured

    def _step(self, stage: str, batch: Any) -> Tensor:
        bits, conditions = batch
        total = self.shares.new_zeros(())
        with full_precision(self.device):
            for net, own in self._by_condition(bits, conditions):
                if stage == "train":
                    total = total + net.loss(own) * len(own) / len(bits)
                else:
                    self._score(stage, net, own)
        return total

    def _score(self, stage: str, net: BitModel, bits: Tensor) -> None:
        is_test = stage == "test"
        scores = {}
        if net.judged_by == "nll" or (is_test and net.has_likelihood):
            scores["nll"] = -net.log_prob(bits)
        if (net.judged_by == "mmd" or is_test) and len(bits) > 1:
            scores["mmd"] = self._mmd(net, bits, 1 if is_test else VALIDATION_SHARE)
        if not is_test and scores:
            scores["loss"] = scores[net.judged_by]
        self.tally(stage, **{name: score.expand(len(bits)) for name, score in scores.items()})

    def _mmd(self, net: BitModel, bits: Tensor, divisor: int) -> Tensor:
        count = max(2, min(self.samples // divisor, net.max_samples or self.samples))
        if isinstance(net, IQPModel):
            model: Any = net.machine
        else:
            model = as_spins(net.sample(count, torch.Generator().manual_seed(2 * self.seed + 1)))
        generator = torch.Generator().manual_seed(2 * self.seed)
        masks = -(-self.masks // divisor)
        return born.mmd(
            model, as_spins(bits), self.sigma, masks=masks, draws=count, generator=generator
        )

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        if self.trainer.state.fn != "fit" or self.trainer.sanity_checking:
            return
        loss = self.trainer.callback_metrics["val/loss"].to(self.best_loss)
        if self.best_loss - loss <= MIN_GAIN[self.nets[0].judged_by] * loss.abs():
            self.n_stalls += 1
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] *= LAST_LR_SHARE ** (1 / self.stalls)
        self.best_loss.clamp_(max=loss)
        self.trainer.should_stop |= bool(self.n_stalls >= self.stalls)

    @torch.no_grad()
    def sample(self, conditions: Tensor) -> Tensor:
        """A row of bits for each condition's number: (rows,) -> (rows, n) in uint8."""
        bits = torch.zeros(len(conditions), self.nets[0].n_wires, dtype=torch.uint8)
        for number in conditions.unique().tolist():
            for rows in (conditions == number).nonzero()[:, 0].split(ROWS_AT_ONCE):
                bits[rows] = self.nets[number].sample(len(rows)).to(bits)
        return bits

    def _draw_conditions(self, count: int) -> Tensor:
        return self.shares.cpu().multinomial(count, replacement=True)

    def sample_rows(self, data: Any, count: int | None, given: Path | None) -> list[dict[str, Any]]:
        """New rows in the columns of `data`: `count` in all, or for each row of `given`."""
        if count is not None:
            check_positive(count=count)
        if given is None:
            conditions = self._draw_conditions(count or DEFAULT_ROWS)
        else:
            conditions = data.read_conditions(given).repeat_interleave(count or 1)
        return list(data.describe_rows(self.sample(conditions), conditions))

    def findings(self, data: Any) -> Findings:
        bits = data.splits["test"][0]
        findings = Findings(notes=self._notes())
        if not self.nets[0].takes_steps:
            findings.metrics["seconds"] = self._start_seconds
        wires = pictures.shown_wires(bits.shape[1])
        drawn = None
        if all(net.can_sample for net in self.nets):
            drawn = self.sample(self._draw_conditions(self.samples))
            covariance = pictures.covariance(drawn[:, wires])
        else:
            covariance = self._iqp_covariance(wires)
        findings.figures["Samples"] = pictures.draw_samples(bits, drawn, data.image_shape)
        findings.figures["Covariances"] = pictures.draw_covariances(
            pictures.covariance(bits[:, wires]), covariance, wires
        )
        return findings

    def _iqp_covariance(self, wires: range) -> Tensor:
        """Of the bits, over all conditions."""
        moments = zip(*(net.machine.moments(wires) for net in self.nets), strict=True)
        mean, pairs = (torch.stack(each, -1) @ self.shares for each in moments)
        return ((pairs - mean.outer(mean)) / 4).cpu()

    def _notes(self) -> list[str]:
        notes = []
        if self.nets[0].takes_steps and self.trainer.current_epoch == self.trainer.max_epochs:
            notes.append("Training reached trainer.max_epochs, so more epochs may improve it.")
        if not all(net.can_sample for net in self.nets):
            notes.append(
                "This IQP machine is too wide to be sampled on a classical computer, so it has no "
                "samples and no NLL. Its MMD and covariances come from its expectations."
            )
        return notes
