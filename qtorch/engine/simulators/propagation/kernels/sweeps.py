"""Run a list of steps on groups of samples, one sample in each SIMD lane.

A run is a row (kind, column, start, stop, first number) of a table. Its steps take the slots
`slots[start:stop]`, the angle in that column, and the `numbers` from the first one on:

- TURN, on pairs of slots: a <- cos a + sin b, and b <- cos b - sin a.
- SHRINK: a <- cos a. The partner is zero, or was dropped.
- INNER: a SHRINK whose slot meets another just before and just after it.
- DAMP: a <- number * a.
- DROP: the string was dropped. Only `dropped_weight` reads these, and the numbers of a SHRINK: they
  are the strings' scales, if there is noise, and otherwise the first number is -1.

Tables of angles are (groups, columns, LANES), and those of outputs (groups, outputs, LANES). Output
k is slot k.
"""

from typing import NamedTuple

from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import load, peek, store, zeros
from qtorch.support.numba.launching import WorkerKernel

TURN, SHRINK, INNER, DAMP, DROP = range(5)
KIND, COLUMN, START, STOP, FIRST_NUMBER = range(5)


class Steps(NamedTuple):
    runs: Array  # in the order in which they act
    slots: Array
    numbers: Array
    first_values: Array  # one per slot


@inline
def _advance(steps: Steps, cos: Array, sin: Array, values: Array, stride: int, tape: Array) -> None:
    """Slot k is vector `stride * k`. At stride 2, the tape gets what SHRINK and DAMP overwrite."""
    runs, slots, numbers, first_values = steps
    for slot in range(len(first_values)):
        store(values, stride * slot, peek(first_values, slot))
        if stride == 2:
            store(values, 2 * slot + 1, 0.0)
    taped = 0
    for run in range(len(runs)):
        kind, start, stop = runs[run, KIND], runs[run, START], runs[run, STOP]
        c, s = load(cos, runs[run, COLUMN]), load(sin, runs[run, COLUMN])
        if kind == TURN:
            for place in range(start, stop, 2):
                a, b = stride * peek(slots, place), stride * peek(slots, place + 1)
                p, q = load(values, a), load(values, b)
                store(values, a, c * p + s * q)
                store(values, b, c * q - s * p)
            continue
        if kind == INNER:
            for place in range(start, stop):
                a = stride * peek(slots, place)
                store(values, a, load(values, a) * c)
            continue
        shift = runs[run, FIRST_NUMBER] - start
        for place in range(start, stop):
            a = stride * peek(slots, place)
            p = load(values, a)
            if stride == 2:
                store(tape, taped, p)
                taped += 1
            store(values, a, p * c if kind == SHRINK else p * peek(numbers, shift + place))


@inline
def _unwind(
    steps: Steps, cos: Array, sin: Array, secants: Array, both: Array, tape: Array, totals: Array
) -> None:
    """`both` has each slot's value v and adjoint u, side by side. Angles' gradients go to `totals`.

    A TURN is undone on both, and adds u_a v_b - u_b v_a. A SHRINK adds -sin u v. Near a quarter
    turn, dividing by cos would blow up the rounding errors of the turns, so its v is on the tape.
    An INNER may divide: it starts from a taped value, and the SHRINK before it uses the tape again.
    No float has a cosine of 0, and where v has underflowed, u holds the same tiny factors.
    """
    runs, slots, numbers, _ = steps
    taped = len(tape)
    for run in range(len(runs) - 1, -1, -1):
        kind, start, stop = runs[run, KIND], runs[run, START], runs[run, STOP]
        column = runs[run, COLUMN]
        c, s, total = load(cos, column), load(sin, column), zeros(both)
        if kind == TURN:
            for place in range(start, stop, 2):
                a, b = 2 * peek(slots, place), 2 * peek(slots, place + 1)
                p, q, u, w = load(both, a), load(both, b), load(both, a + 1), load(both, b + 1)
                total = total + (u * q - w * p)
                store(both, a, c * p - s * q)
                store(both, b, c * q + s * p)
                store(both, a + 1, c * u - s * w)
                store(both, b + 1, c * w + s * u)
            store(totals, column, load(totals, column) + total)
            continue
        if kind == INNER:
            secant = load(secants, column)
            for place in range(start, stop):
                a = 2 * peek(slots, place)
                p, u = load(both, a) * secant, load(both, a + 1)
                total = total + u * p
                store(both, a, p)
                store(both, a + 1, u * c)
            store(totals, column, load(totals, column) - s * total)
            continue
        taped -= stop - start
        shift = runs[run, FIRST_NUMBER] - start
        for place in range(stop - 1, start - 1, -1):
            a = 2 * peek(slots, place)
            p, u = load(tape, taped + place - start), load(both, a + 1)
            total = total + u * p
            store(both, a, p)
            store(both, a + 1, u * c if kind == SHRINK else u * peek(numbers, shift + place))
        if kind == SHRINK:
            store(totals, column, load(totals, column) - s * total)


@WorkerKernel
def forward(
    steps: Steps, cos: Array, sin: Array, outputs: Array, values: Array, worker: int, _: int
) -> None:
    """`values` is (workers, slots, LANES)."""
    own = values[worker]
    for group in range(worker, len(cos), len(values)):
        _advance(steps, cos[group], sin[group], own, 1, own)
        for output in range(outputs.shape[1]):
            store(outputs[group], output, load(own, output))


@WorkerKernel
def backward(
    steps: Steps,
    cos: Array,
    sin: Array,
    secants: Array,
    cotangents: Array,
    gradients: Array,
    both: Array,
    tapes: Array,
    worker: int,
    _: int,
) -> None:
    """Repeat each group's forward sweep with a tape, and unwind it. `gradients` starts as zeros."""
    own, tape = both[worker], tapes[worker]
    for group in range(worker, len(cos), len(both)):
        _advance(steps, cos[group], sin[group], own, 2, tape)
        for output in range(cotangents.shape[1]):
            store(own, 2 * output + 1, load(cotangents[group], output))
        _unwind(steps, cos[group], sin[group], secants[group], own, tape, gradients[group])


@WorkerKernel
def dropped_weight(
    steps: Steps,
    cos: Array,
    sin: Array,
    operators: Array,
    totals: Array,
    coefficients: Array,
    worker: int,
    _: int,
) -> None:
    """Take operators (outputs, LANES) backwards, and sum the squares that each one loses."""
    runs, slots, numbers, first_values = steps
    own = coefficients[worker]
    for group in range(worker, len(cos), len(coefficients)):
        for slot in range(len(first_values)):
            store(own, slot, load(operators, slot) if slot < len(operators) else zeros(own))
        for run in range(len(runs) - 1, -1, -1):
            kind, start, stop = runs[run, KIND], runs[run, START], runs[run, STOP]
            c, s = load(cos[group], runs[run, COLUMN]), load(sin[group], runs[run, COLUMN])
            first, lost = runs[run, FIRST_NUMBER], zeros(own)
            for place in range(start, stop, 2 if kind == TURN else 1):
                a = peek(slots, place)
                u = load(own, a)
                if kind == TURN:
                    b = peek(slots, place + 1)
                    w = load(own, b)
                    store(own, a, c * u - s * w)
                    store(own, b, c * w + s * u)
                    continue
                scaled = u if first < 0 else u * peek(numbers, first + place - start)
                store(own, a, scaled if kind == DAMP else u * c)
                lost = lost + scaled * scaled
            if kind in (SHRINK, DROP):
                store(totals, group, load(totals, group) + (lost if kind == DROP else lost * s * s))
