"""Run a table of instructions on arrays that are known by their addresses. No bound is checked.

A *group* is the samples that share a vector. A *team* of workers takes each of its groups through
all *stages*. A stage runs some instructions once for each tile, and the team divides those tiles.
A team of several must wait for all its members, so for it each stage of each group is a round.
"""

from functools import partial
from typing import Any

from qtorch.engine.simulators.maps.cpu.vectors import (
    PATCH_COLUMNS,
    PATCH_ROWS,
    VECTOR_BYTES,
    exchange_pair,
    multiply_patch,
    pointer_at,
)
from qtorch.support.numba.compiling import Array, inline, non_literal
from qtorch.support.numba.lanes import peek
from qtorch.support.numba.launching import WorkerKernel

Position = tuple[int, int, int, int]  # the group, the team, its member and the tile

# What an instruction does with its operands c, a and b, and their indices i, j and t.
MULTIPLY = 0  # c[i, j] = sum_t a[i, t] b[t, j]
ACCUMULATE = 1  # c[i, j] += the same
EXCHANGE = 2  # c[:, j] = b[:, j], with a bit of the lanes exchanged for that of the first index
GATHER = 3  # c[j] = floats of b, one for each lane t
SCATTER = 4  # those floats of b = c[j]
SPREAD = 5  # c[j] = float j of each sample's row of b, in all the lanes of that sample
FOLD = 6  # float j of each sample's row of b = the sum of that sample's lanes of c[j]
CLEAR = 7  # the first j floats of c = 0

# The columns of the instructions. Each index of an operand has a list in the array `offsets`.
KIND = 0
C, A, B = map(non_literal, (1, 4, 7))  # the first of each operand's three columns
SPACE, START, TILES = 0, 1, 2  # which array, where in it, and the list of the tiles' offsets
C_I, C_J, A_I, A_T, B_J, B_T = range(10, 16)
N_I, N_J, N_T = range(16, 19)
LANE_BIT = 19  # of an exchange; from GATHER to FOLD, log2 of the lanes that one sample has
INSTRUCTION_COLUMNS = 20

# The columns of the stages.
FIRST, END, N_TILES, WHEN = range(4)
STAGE_COLUMNS = 4
EVERY_WORKER = 0  # in place of a number of tiles: each worker runs it once, on arrays of its own
EVERY_GROUP, FIRST_GROUP, LAST_GROUP = range(3)  # of a team

# The columns of the spaces: an address, and how many floats on the next copy lies.
ADDRESS, BY_GROUP, BY_TEAM, BY_MEMBER = range(4)
SPACE_COLUMNS = 4

NOWHERE = -1  # the offset of a lane that stands for no float
TERMS_AT_ONCE = 16  # of a gradient's long sums, so that their factors stay in the first cache


@inline()
def _pointer(
    like: Array, own: Array, operand: int, spaces: Array, offsets: Array, at: Position
) -> Any:
    group, team, member, tile = at
    space = SPACE_COLUMNS * peek(own, operand + SPACE)
    start = peek(own, operand + START) + peek(offsets, peek(own, operand + TILES) + tile)
    start += group * peek(spaces, space + BY_GROUP) + team * peek(spaces, space + BY_TEAM)
    start += member * peek(spaces, space + BY_MEMBER)
    return pointer_at(like, peek(spaces, space + ADDRESS), start)


@inline()
def _multiply(own: Array, offsets: Array, pointers: Any) -> None:
    adds = own[KIND] == ACCUMULATE
    c_i, c_j, a_i, a_t, b_j, b_t = own[C_I], own[C_J], own[A_I], own[A_T], own[B_J], own[B_T]
    n_i, n_j, n_t = own[N_I], own[N_J], own[N_T]
    n_terms = min(n_t, TERMS_AT_ONCE) if adds else n_t
    t = 0
    while t < n_t:
        for j in range(0, n_j, PATCH_COLUMNS):
            for i in range(0, n_i, PATCH_ROWS):
                starts = c_i + i, c_j + j, a_i + i, a_t + t, b_j + j, b_t + t
                multiply_patch(pointers, offsets, starts, n_terms, adds)
        t += n_terms


@inline()
def _exchange(own: Array, offsets: Array, c: Any, b: Any) -> None:
    steps = peek(offsets, own[C_I] + 1), peek(offsets, own[B_T] + 1)
    c_j, b_j, lane_bit = own[C_J], own[B_J], own[LANE_BIT]
    for j in range(own[N_J]):
        exchange_pair((c, b), (peek(offsets, c_j + j), peek(offsets, b_j + j)), steps, lane_bit)


@inline()
def _move_states(own: Array, offsets: Array, lanes: int, c: Any, b: Any, n_samples: int) -> None:
    """Lanes beyond the batch are zero."""
    c_j, b_j, n_j = own[C_J], own[B_J], own[N_J]
    for lane in range(lanes):
        offset = peek(offsets, own[B_T] + lane)
        if offset == NOWHERE or lane >> own[LANE_BIT] >= n_samples:
            for j in range(n_j if own[KIND] == GATHER else 0):
                c[peek(offsets, c_j + j) + lane] = 0
        elif own[KIND] == GATHER:
            for j in range(n_j):
                c[peek(offsets, c_j + j) + lane] = b[peek(offsets, b_j + j) + offset]
        else:
            for j in range(n_j):
                b[peek(offsets, b_j + j) + offset] = c[peek(offsets, c_j + j) + lane]


@inline()
def _move_tables(own: Array, lanes: int, c: Any, b: Any, n_samples: int) -> None:
    width, per_sample = own[N_J], 1 << own[LANE_BIT]
    for sample in range(lanes >> own[LANE_BIT]):
        first, row = sample * per_sample, sample * width
        if own[KIND] == SPREAD:
            for j in range(width):
                value = b[row + j] if sample < n_samples else 0
                for lane in range(first, first + per_sample):
                    c[j * lanes + lane] = value
        elif sample < n_samples:
            for j in range(width):
                total = 0.0
                for lane in range(first, first + per_sample):
                    total += c[j * lanes + lane]
                b[row + j] = total


@inline()
def _execute(
    like: Array, own: Array, spaces: Array, offsets: Array, at: Position, n_samples: int
) -> None:
    kind, lanes = own[KIND], VECTOR_BYTES // like.itemsize
    c = _pointer(like, own, C, spaces, offsets, at)
    b = _pointer(like, own, B, spaces, offsets, at)
    if kind <= ACCUMULATE:
        _multiply(own, offsets, (c, _pointer(like, own, A, spaces, offsets, at), b))
    elif kind == EXCHANGE:
        _exchange(own, offsets, c, b)
    elif kind <= SCATTER:
        _move_states(own, offsets, lanes, c, b, n_samples)
    elif kind <= FOLD:
        _move_tables(own, lanes, c, b, n_samples)
    else:
        for place in range(own[N_J]):
            c[place] = 0


@partial(WorkerKernel, _nrt=False)
def interpret(
    instructions: Array,
    stages: Array,
    offsets: Array,
    spaces: Array,
    like: Array,
    batch: int,
    group_size: int,
    n_teams: int,
    team_size: int,
    worker: int,
    round_number: int,
) -> None:
    """`like` is any array with the dtype of the spaces."""
    team, member = worker // team_size, worker % team_size
    n_groups = -(-batch // group_size)
    first_group, end_group = n_groups * team // n_teams, n_groups * (team + 1) // n_teams
    n_rounds = (end_group - first_group) * len(stages)
    for number in range(round_number, n_rounds if team_size == 1 else round_number + 1):
        group = first_group + number // len(stages)
        stage = stages[number % len(stages)]
        only_group = first_group if stage[WHEN] == FIRST_GROUP else end_group - 1
        if stage[WHEN] != EVERY_GROUP and group != only_group:
            continue
        n_tiles = stage[N_TILES]
        end_tile = 1 if n_tiles == EVERY_WORKER else n_tiles * (member + 1) // team_size
        for tile in range(n_tiles * member // team_size, end_tile):
            at = group, team, member, tile
            for place in range(stage[FIRST], stage[END]):
                _execute(like, instructions[place], spaces, offsets, at, batch - group * group_size)
