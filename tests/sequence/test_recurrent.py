"""The calling convention that the layers share with nn.GRU."""

from functools import partial

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from qtorch import ContextualRNN, QuantumRNN

CLOSE = {"atol": 2e-5, "rtol": 1e-4}
LAYERS = {
    "projective": partial(QuantumRNN, 3, 2),
    "ancilla": partial(QuantumRNN, 3, 1, cell="ancilla"),
    "contextual": partial(ContextualRNN, 3, 4),
    "gaussian": partial(ContextualRNN, 3, 4, contextual=False),
}


@pytest.fixture(params=LAYERS)
def build(request):
    return LAYERS[request.param]


def test_layouts_and_carried_state(build):
    rnn, x = build(2), torch.randn(6, 5, 3)
    output, state = rnn(x)
    assert (output.shape, state.shape) == ((6, 5, rnn.hidden_size), (2, 5, rnn.state_size))
    assert_close(rnn(x, torch.zeros_like(state)), (output, state))
    assert_close(rnn(x[:, 3]), (output[:, 3], state[:, 3]), **CLOSE)
    assert_close(rnn.step(x[5], rnn(x[:5])[1]), (output[5], state), **CLOSE)
    rnn.batch_first = True
    assert_close(rnn(x.transpose(0, 1)), (output.transpose(0, 1), state))


def test_padding_changes_neither_results_nor_gradients(build):
    rnn, lengths = build(2, batch_first=True), [2, 5, 1, 5, 3, 1, 4, 2, 2, 3]
    x = torch.randn(10, 6, 3).masked_fill(
        (torch.arange(6) >= torch.tensor(lengths)[:, None])[..., None], torch.nan
    )

    def gradients(results):
        total = sum(output.sin().sum() + state.sin().sum() for output, state in results)
        return torch.autograd.grad(total, list(rnn.parameters()))

    output, state = rnn(x, lengths=lengths)
    alone = [rnn(row[:length]) for row, length in zip(x, lengths, strict=True)]
    for row, length in enumerate(lengths):
        assert_close((output[row, :length], state[:, row]), alone[row], **CLOSE)
        assert not output[row, length:].any()
    assert_close(gradients([(output, state)]), gradients(alone), atol=2e-4, rtol=1e-3)
    packed, final = rnn(pack_padded_sequence(x, lengths, True, enforce_sorted=False))
    assert_close((pad_packed_sequence(packed, True, total_length=6)[0], final), (output, state))


def test_ten_thousand_steps_stay_finite(build):
    rnn = build()
    output, state = rnn(torch.randn(10_000, 1, 3))
    output.square().mean().backward()
    assert output.abs().max() < 100
    assert all(t.isfinite().all() for t in (state, *(p.grad for p in rnn.parameters())))


def test_bad_input(build):
    rnn, x = build(), torch.randn(4, 2, 3)
    for message, call in {
        "empty sequence": lambda: rnn(x[:0]),
        "lengths must lie from 1 to 4, got 0": lambda: rnn(x, lengths=[0, 4]),
        "lengths must lie from 1 to 4, got 5": lambda: rnn(x, lengths=[5, 4]),
        "the batch's shape": lambda: rnn(x, lengths=[1, 1, 1, 1]),
        "state must have shape": lambda: rnn(x, torch.zeros(1, 2, 77)),
        "embed tokens first": lambda: rnn(x.long()),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
