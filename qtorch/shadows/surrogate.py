"""`FourierSurrogate`: a classical copy of a layer whose angles are affine in its input."""

import math

import numpy as np
import torch
from torch import Tensor

from qtorch.layer import QuantumLayer
from qtorch.shadows import tapes
from qtorch.shadows.counting import Array
from qtorch.shadows.series import FourierSeries, check_system
from qtorch.shadows.spectrum import Spectrum, read_spectrum
from qtorch.shadows.weighting import check_input
from qtorch.support.checks import check_positive
from qtorch.support.drawing import draw_seed

MAX_GRID = 10**6
MAX_COEFFICIENTS = 1 << 28  # frequencies times outputs
MAX_SAMPLED = 1 << 14
QUERIES_AT_ONCE = 1 << 14
QUERIES_PER_FREQUENCY = 3
N_CHECKS = 256
APERIODIC_SPAN = 8  # periods of the slowest gate to query over, which tell close frequencies apart


class FourierSurrogate(FourierSeries):
    """A classical copy of a `QuantumLayer`, as the Fourier series that the layer's gates allow.

    It maps `(..., n_features)` to the layer's outputs, in the same shapes. With G frequencies, a
    sample costs about 2 sqrt(G) cosines and O(G) products for each output.

    By default the layer is queried on a grid of G points, with 2 L + 1 for each feature that L
    rotations read. One FFT then gives a series that equals the layer for every x. `rms_error` is
    the deviation measured at fresh points off the grid; with shots it includes their noise.

    Past 1,000,000 grid points, give `n_frequencies`. That fit has no guarantee, so read
    `rms_error`.

    Args:
        layer: the layer to copy. Its angles must be affine in x, and its outputs expectations.
        n_features: the width of x. By default that of `inputs`, or the circuit's `n_features`.
        n_frequencies: samples this many frequencies, and fits them by ridge regression. By default
            all frequencies are used.
        inputs: (samples, features) at which to query a sampled fit, such as the training inputs. Up
            to a tenth are held out for `rms_error`. By default three per frequency are drawn
            uniformly over a period.
        ridge: the penalty of a sampled fit, as in `FourierSeries.fit`.
        generator: the source of the sampled frequencies and points; by default torch's.

    Examples:
        One rotation gives `<Z> = cos x`, which three queries determine.

        >>> import torch
        >>> import qtorch
        >>> layer = qtorch.QuantumLayer(qtorch.circuits.AngleEncoding(1))
        >>> surrogate = qtorch.FourierSurrogate(layer)
        >>> surrogate.n_queries
        3
        >>> surrogate(torch.tensor([torch.pi / 3])).detach()
        tensor([0.5000])
    """

    def __init__(
        self,
        layer: QuantumLayer,
        n_features: int | None = None,
        *,
        n_frequencies: int | None = None,
        inputs: Tensor | None = None,
        ridge: float = 1e-9,
        generator: torch.Generator | None = None,
    ) -> None:
        if inputs is not None and n_frequencies is None:
            raise ValueError("the exact fit chooses its own grid; with inputs, give n_frequencies")
        spectrum = _spectrum_of(layer, n_features, inputs)
        rng = np.random.default_rng(draw_seed(generator))
        if n_frequencies is None and not spectrum.has_grid:
            raise ValueError(
                "the circuit reads x at scales that share no period, so no grid fits it; pass "
                "n_frequencies= and inputs= for a fit by least squares"
            )
        frequencies = _frequencies(layer, spectrum, n_frequencies, layer.output_shape, rng)
        super().__init__(*frequencies, layer.output_shape)
        with tapes.frozen(layer):
            if n_frequencies is None:
                self._fit_grid(layer, spectrum, rng)
            else:
                self._fit_samples(layer, spectrum, inputs, ridge, rng)

    @staticmethod
    def from_data(
        layer: QuantumLayer,
        x: Tensor,
        y: Tensor,
        *,
        ridge: float = 1e-3,
        decay: float = 1.0,
        n_frequencies: int | None = None,
        generator: torch.Generator | None = None,
    ) -> FourierSeries:
        """The classical baseline: the layer's frequencies, fitted to targets without any query.

        Tune both `ridge` and `decay` on validation data.

        Args:
            layer: the layer whose gates give the frequencies.
            x: the inputs, `(samples, features)`.
            y: the real targets, `(samples, ...)`.
            ridge: the weight of the penalty, as in `FourierSeries.fit`.
            decay: how strongly that penalty favours low frequencies.
            n_frequencies: samples this many frequencies. By default all are used.
            generator: the source of the sampled frequencies; by default torch's.
        """
        spectrum = _spectrum_of(layer, None, x)
        if not isinstance(y, Tensor) or y.is_complex() or y.shape[:1] != x.shape[:1]:
            got = f"{y.dtype} {tuple(y.shape)}" if isinstance(y, Tensor) else type(y).__name__
            raise ValueError(f"y must be a real tensor with {len(x)} rows like x, got {got}")
        rng = np.random.default_rng(draw_seed(generator))
        series = FourierSeries(
            *_frequencies(layer, spectrum, n_frequencies, y.shape[1:], rng), y.shape[1:]
        )
        series.fit(x, y, ridge, decay)
        return series

    def _fit_grid(self, layer: QuantumLayer, spectrum: Spectrum, rng: np.random.Generator) -> None:
        sizes = [2 * degree + 1 for degree in spectrum.degrees]
        to_x = 2 * np.pi * np.linalg.pinv(spectrum.directions).T
        # Centred on zero, where angles round least.
        axes = [torch.fft.fftfreq(size, dtype=torch.float64) for size in sizes]
        grid = torch.cartesian_prod(*axes).reshape(spectrum.size, -1) @ torch.from_numpy(to_x)
        values = self._query(layer, grid)
        for output, column in enumerate(values.T):
            c = torch.fft.fftshift(_inverse_fft(column, sizes)).reshape(len(self.first), -1)
            self.weight[:, output] = c.real.flip(1) + c.imag
        self.n_queries = len(grid)
        checks = torch.from_numpy(rng.uniform(-1, 1, (N_CHECKS, len(sizes))) @ to_x)
        exact = self._measure_error(layer, checks)
        noise = _rms(self._query(layer, checks) - exact)
        if not self.rms_error <= 1e-3 * float(values.abs().max()) + 3 * noise + 1e-6:
            raise ValueError(
                f"the layer is not the Fourier series that its gates suggest: off the grid they "
                f"differ by {self.rms_error:.2g}; its angles must be affine in x, sample by sample"
            )

    def _fit_samples(
        self,
        layer: QuantumLayer,
        spectrum: Spectrum,
        inputs: Tensor | None,
        ridge: float,
        rng: np.random.Generator,
    ) -> None:
        size = len(self.first) * len(self.second)
        if inputs is None:
            shape = (QUERIES_PER_FREQUENCY * size + N_CHECKS, self.first.shape[1])
            if spectrum.has_grid:
                to_x = np.linalg.pinv(spectrum.directions).T
            else:
                slowest = np.linalg.norm(spectrum.directions, axis=1).min()
                to_x = APERIODIC_SPAN / slowest * np.eye(shape[1])
            x = torch.from_numpy(rng.uniform(-np.pi, np.pi, (shape[0], len(to_x))) @ to_x)
            n_checks = N_CHECKS
        else:
            x = check_input(inputs, self.first.shape[1], self.first.dtype)
            x, n_checks = (
                x[torch.from_numpy(rng.permutation(len(x)))],
                min(N_CHECKS, math.ceil(len(x) / 10)),
            )
        self.n_queries = len(x) - n_checks
        check_system(self.n_queries, size)
        x = self._placed(x)
        self.fit(x[n_checks:], self._query(layer, x[n_checks:]), ridge)
        self._measure_error(layer, x[:n_checks])

    def _placed(self, x: Tensor) -> Tensor:
        return x.to(self.first.dtype).to(self.first.device)

    def _query(self, layer: QuantumLayer, x: Tensor) -> Tensor:
        return torch.cat(
            [layer(self._placed(rows)).flatten(1) for rows in x.split(QUERIES_AT_ONCE)]
        )

    def _measure_error(self, layer: QuantumLayer, x: Tensor) -> Tensor:
        exact = self._query(layer, x)
        self.rms_error = _rms(self(self._placed(x)).flatten(1) - exact)
        return exact


def _inverse_fft(values: Tensor, sizes: list[int]) -> Tensor:
    """In groups of axes, as MKL and cuFFT transform only a few at once."""
    values = values.reshape(sizes)
    for start in range(0, len(sizes), 3):
        values = torch.fft.ifftn(values, dim=list(range(start, min(start + 3, len(sizes)))))
    return values


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())


def _spectrum_of(layer: QuantumLayer, n_features: int | None, inputs: Tensor | None) -> Spectrum:
    if not isinstance(layer, QuantumLayer):
        raise TypeError(
            f"layer must be a QuantumLayer, got {type(layer).__name__}; in a larger model, replace "
            "each QuantumLayer by its surrogate"
        )
    if not layer.measures_expectations:
        raise ValueError(
            f"a surrogate fits real outputs that are expectations; measure 'probs' or Paulis, not "
            f"{layer.measure!r}"
        )
    if inputs is not None and not (isinstance(inputs, Tensor) and inputs.dim() == 2):
        got = tuple(inputs.shape) if isinstance(inputs, Tensor) else type(inputs).__name__
        raise ValueError(f"the inputs must be a tensor of shape (samples, features), got {got}")
    if n_features is None and inputs is not None:
        n_features = inputs.shape[1]
    if n_features is None:
        declared = (getattr(part, "n_features", None) for part in layer.circuit.modules())
        if (n_features := next(filter(None, declared), None)) is None:
            raise ValueError("the circuit does not say how wide x is; pass n_features=")
    check_positive(n_features=n_features)
    return read_spectrum(layer.circuit, layer.n_wires, n_features)


def _frequencies(
    layer: QuantumLayer,
    spectrum: Spectrum,
    count: int | None,
    output_shape: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """The two lists of a `FourierSeries`: the whole lattice in halves, or a sample of it."""
    if count is not None:
        check_positive(n_frequencies=count)
    size = min(spectrum.size, count or spectrum.size)
    if size > (MAX_GRID if size == spectrum.size else MAX_SAMPLED):
        shown = (
            f"{spectrum.size:,}" if spectrum.size < 1e15 else f"10**{math.log10(spectrum.size):.0f}"
        )
        raise ValueError(
            f"the grid has {shown} points, past the limit of {MAX_GRID:,}; pass n_frequencies= "
            f"(at most {MAX_SAMPLED:,}) to fit a sample of the frequencies"
        )
    if size * math.prod(output_shape) > MAX_COEFFICIENTS:
        raise ValueError(
            f"{size:,} frequencies for {math.prod(output_shape):,} outputs are past the limit of "
            f"{MAX_COEFFICIENTS:,} coefficients; measure less, or pass a smaller n_frequencies="
        )
    directions, degrees = spectrum.directions, spectrum.degrees
    if size < spectrum.size:
        halves = [spectrum.sample(size, rng) @ directions, 0 * directions[:1]]
    else:
        # Every output repeats the work on the second half, so it weighs more in the cost.
        reached = np.cumprod([2 * degree + 1 for degree in degrees])
        cut = 1 + int(np.argmin(reached + size / reached * (1 + math.prod(output_shape) / 2)))
        halves = [_box(degrees[part]) @ directions[part] for part in (slice(cut), slice(cut, None))]
    dtype, device = layer.placement(None)
    first, second = (torch.tensor(half, dtype=dtype, device=device) for half in halves)
    return first, second


def _box(degrees: list[int]) -> Array:
    """All integer vectors within the degrees, in row-major order."""
    sizes = [2 * degree + 1 for degree in degrees]
    return np.indices(sizes).reshape(len(sizes), math.prod(sizes)).T - np.array(degrees, int)
