"""The plain torch back end: the same blocks, on any device, differentiable to any order."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qtorch.engine.compile.frame import Block, Term
from qtorch.engine.compile.operations import Angle, X, Z, evaluate_angles
from qtorch.engine.compile.segment import Segment


def run(segment: Segment, per_sample: Tensor, shared: Tensor, initial: Tensor | None) -> Tensor:
    """Run a segment. Under autograd it keeps about two state batches per block."""
    addresses = torch.arange(1 << segment.n_wires, device=shared.device)
    state = (addresses == 0).to(shared.dtype.to_complex())[None] if initial is None else initial
    turns = _turns(segment, per_sample, shared)
    for block in segment.blocks:
        state = _apply(block, turns, state, addresses)
    state = state.expand(per_sample.shape[0], -1)
    if isinstance(segment.readout, str):
        state = state[:, _final_addresses(segment, addresses)]
        return state if segment.readout == "state" else probabilities(state)
    overlaps = {
        flip: state[:, addresses ^ flip].conj() * state
        for flip in {term.flip for term in segment.terms}
    }
    expectations = []
    for flip, imaginary, sign, factor in segment.terms:
        part = overlaps[flip].imag if imaginary else overlaps[flip].real
        expectations.append((part * (factor * _spins(addresses, sign))).sum(-1))
    return torch.stack(expectations, dim=-1)


def apply_terms(terms: Sequence[Term], weights: Tensor, state: Tensor) -> Tensor:
    """sum_t weights_t P_t state, for states (batch, 2**n)."""
    addresses = torch.arange(state.shape[1], device=state.device)
    by_flip: dict[int, list[int]] = {}
    for place, term in enumerate(terms):
        by_flip.setdefault(term.flip, []).append(place)
    total = torch.zeros_like(state)
    for flip, places in by_flip.items():
        diagonal = sum(
            weights[k]
            * terms[k].factor
            * 1j ** terms[k].imaginary
            * _spins(addresses, terms[k].sign)
            for k in places
        )
        total = total + diagonal * state[:, addresses ^ flip]
    return total


def probabilities(state: Tensor) -> Tensor:
    """|amplitude|^2 without `abs`, whose second derivative is wrong at zero."""
    return state.real.square() + state.imag.square()


def _turns(
    segment: Segment, per_sample: Tensor, shared: Tensor
) -> dict[Angle, tuple[Tensor, Tensor]]:
    """cos and sin of every half angle, each of shape (batch, 1) or (1, 1)."""
    turns: dict[Angle, tuple[Tensor, Tensor]] = {}
    for angles, rows in [
        (segment.angles[: segment.n_shared], shared.new_empty(1, 0)),
        (segment.angles[segment.n_shared :], per_sample),
    ]:
        if angles:
            half = evaluate_angles(angles, rows, shared) / 2
            pairs = zip(half.cos().split(1, dim=1), half.sin().split(1, dim=1), strict=True)
            turns.update(zip(angles, pairs, strict=True))
    return turns


def _apply(
    block: Block, turns: dict[Angle, tuple[Tensor, Tensor]], state: Tensor, addresses: Tensor
) -> Tensor:
    # The block is [[top, -conj(bottom)], [bottom, conj(top)]].
    top = state.new_ones(())
    bottom = state.new_zeros(())
    for axis, angle in block.rotations:
        cos, sin = turns[angle]
        if axis == Z:
            top = (cos - 1j * sin) * top
            bottom = (cos + 1j * sin) * bottom
        elif axis == X:
            top, bottom = cos * top - 1j * sin * bottom, cos * bottom - 1j * sin * top
        else:
            top, bottom = cos * top - sin * bottom, cos * bottom + sin * top
    is_zero = _spins(addresses, block.sign) > 0
    result = torch.where(is_zero, top, top.conj()) * state
    if block.pair:
        partner = state[:, addresses ^ block.pair]
        result = result + torch.where(is_zero, -bottom.conj(), bottom) * partner
    for mask in block.controls:
        result = torch.where(_spins(addresses, mask) < 0, result, state)
    return result


def _spins(addresses: Tensor, mask: int) -> Tensor:
    """(-1)^parity(address & mask)."""
    bits = addresses & mask
    shift = 1
    while shift < mask.bit_length():
        bits = bits ^ bits >> shift
        shift = 2 * shift
    return 1 - 2 * (bits & 1)


def _final_addresses(segment: Segment, addresses: Tensor) -> Tensor:
    """Where each basis state lies in the final frame."""
    final = addresses[:1]
    for pair in reversed(segment.frame.pair):
        final = torch.cat([final, final ^ pair])
    return final
