"""What one gate does to the Pauli strings that touch its wires, which are its *members*.

A string is a row of integers: a link, its weight, and an *entry* 4 * wire + letter for each of its
wires, in order. X, Y and Z are the letters 1, 2 and 3. Beside it stands its *scale*: the sign and
the noise that it has gathered on the way back, or 0 once it is dropped. Its slot will hold its
expectation times that scale, so neither costs a step.

A string waits in the *queue* of the next gate that touches it, so no gate looks at any other.
"""

import numpy as np

from qtorch.support.numba.compiling import Array, inline, kernel

LINK, WEIGHT, ENTRIES = range(3)  # the columns of a string
HEAD, LENGTH = range(2)  # the columns of a queue
Z = 3
SAME_SCALE = 1 - 1e-14  # a ratio above this is rounding


@kernel
def dequeue(strings: Array, queues: Array, gate: int) -> tuple[Array, int]:
    """The gate's members, and the largest of their weights."""
    members = np.empty(queues[gate, LENGTH], np.int32)
    string, heaviest = queues[gate, HEAD], 0
    for place in range(len(members) - 1, -1, -1):
        members[place] = string
        heaviest = max(heaviest, strings[string, WEIGHT])
        string = strings[string, LINK]
    return members, heaviest


@kernel
def enqueue(
    strings: Array, scales: Array, queues: Array, members: Array, next_gate: Array, max_weight: int
) -> Array:
    """Hand each member to its next gate. Returns those that are too heavy, which go nowhere.

    Neither does one with X or Y on a wire that has no gate left (-1), since its value is 0.
    """
    dropped = np.empty(len(members), np.int32)
    n_dropped = 0
    for string in members:
        weight = strings[string, WEIGHT]
        gate, is_zero = -1, scales[string] == 0
        for column in range(ENTRIES, ENTRIES + weight):
            entry = strings[string, column]
            gate = max(gate, next_gate[entry >> 2])
            is_zero |= next_gate[entry >> 2] < 0 and entry & 3 != Z
        if is_zero:
            scales[string] = 0
        elif weight > max_weight:
            dropped[n_dropped] = string
            n_dropped += 1
        elif gate >= 0:
            strings[string, LINK] = queues[gate, HEAD]
            queues[gate, HEAD] = string
            queues[gate, LENGTH] += 1
    return dropped[:n_dropped].copy()


@kernel
def apply_noise(
    strings: Array, scales: Array, members: Array, wires: Array, factors: Array
) -> None:
    """`factors` has an entry for each string on these wires, counted in base 4."""
    for string in members:
        index = 0
        for wire in wires:
            index *= 4
            for column in range(ENTRIES, ENTRIES + strings[string, WEIGHT]):
                if strings[string, column] >> 2 == wire:
                    index += strings[string, column] & 3
        scales[string] *= factors[index]


@kernel
def rename(
    strings: Array, scales: Array, spare: int, members: Array, generator: Array, quarters: int
) -> None:
    """A rotation by 1, 2 or 3 quarter turns. The row `spare` is overwritten."""
    for string in members:
        if not _compare(strings, string, generator)[0]:
            continue
        if quarters == 2:
            scales[string] = -scales[string]
            continue
        scales[string] *= (2 - quarters) * _write_partner(strings, string, generator, spare)
        for column in range(WEIGHT, ENTRIES + strings[spare, WEIGHT]):
            strings[string, column] = strings[spare, column]


@kernel
def rotate(
    strings: Array,
    scales: Array,
    count: int,
    members: Array,
    generator: Array,
    max_weight: int,
    keys: Array,
) -> tuple[int, Array, Array, Array, Array]:
    """Pair the members that the rotation changes. Missing partners get the rows from `count` on.

    Returns the new count; the pairs (a, b), flat, with a <- cos a + sin b; the members whose
    partner is above `max_weight`; and those that need a factor to reach their partner's scale, with
    those factors. `keys` has a random number for each entry, with X ^ Z = Y on every wire.
    """
    unpaired, hashes, lone = _changed(strings, members, generator, max_weight, keys)
    pairs = np.empty(2 * len(unpaired), np.int32)
    damped, factors = np.empty(len(unpaired), np.int32), np.empty(len(unpaired))
    n_paired = n_damped = 0
    mask = 1
    while mask < 2 * len(unpaired):
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int32)  # places in `unpaired`, by the hash that a pair shares
    for place, string in enumerate(unpaired):
        cell, sign = hashes[place] & mask, 0
        while table[cell] >= 0:
            other = table[cell]
            if hashes[other] == hashes[place] and unpaired[other] >= 0:
                sign = _write_partner(strings, string, generator, count)
                if _are_equal(strings, count, unpaired[other]):
                    break
            cell = (cell + 1) & mask
        other = table[cell]
        if other < 0:
            table[cell] = place
            continue
        partner = unpaired[other]
        unpaired[place] = unpaired[other] = -1
        weak, strong = partner, string
        if abs(scales[string]) < abs(scales[partner]):
            weak, strong = string, partner
        if abs(scales[weak]) < SAME_SCALE * abs(scales[strong]):
            damped[n_damped], factors[n_damped] = weak, scales[weak] / scales[strong]
            scales[weak] = scales[strong]
            n_damped += 1
        is_swapped = (sign < 0) ^ (scales[string] < 0) ^ (scales[partner] < 0)
        pairs[n_paired + is_swapped], pairs[n_paired + 1 - is_swapped] = string, partner
        n_paired += 2
    for string in unpaired:
        if string >= 0:
            scales[count] = scales[string] * _write_partner(strings, string, generator, count)
            pairs[n_paired], pairs[n_paired + 1] = string, count
            n_paired += 2
            count += 1
    return count, pairs[:n_paired].copy(), lone, damped[:n_damped].copy(), factors[:n_damped].copy()


@kernel
def _changed(
    strings: Array, members: Array, generator: Array, max_weight: int, keys: Array
) -> tuple[Array, Array, Array]:
    """The members with a light partner, a hash that each shares with it, and those with a heavy."""
    light, lone = np.empty(len(members), np.int32), np.empty(len(members), np.int32)
    hashes = np.empty(len(members), np.int64)
    n_light = n_lone = generator_hash = 0
    for entry in generator:
        generator_hash ^= keys[entry]
    for string in members:
        anticommutes, partner_weight = _compare(strings, string, generator)
        if anticommutes and partner_weight > max_weight:
            lone[n_lone] = string
            n_lone += 1
        elif anticommutes:
            own_hash = 0
            for column in range(ENTRIES, ENTRIES + strings[string, WEIGHT]):
                own_hash ^= keys[strings[string, column]]
            light[n_light], hashes[n_light] = string, min(own_hash, own_hash ^ generator_hash)
            n_light += 1
    return light[:n_light], hashes[:n_light], lone[:n_lone].copy()


@kernel
def first_values(strings: Array, scales: Array, count: int) -> Array:
    """What each string's slot holds in the state |0...0>."""
    values = scales[:count].copy()
    for string in range(count):
        for column in range(ENTRIES, ENTRIES + strings[string, WEIGHT]):
            if strings[string, column] & 3 != Z:
                values[string] = 0
    return values


@inline
def _compare(strings: Array, string: int, generator: Array) -> tuple[int, int]:
    """Whether the two anticommute, and the weight of their product."""
    weight = strings[string, WEIGHT]
    shared = equal = 0
    for entry in generator:
        for column in range(ENTRIES, ENTRIES + weight):
            difference = strings[string, column] ^ entry
            shared += difference < 4
            equal += difference == 0
    return (shared - equal) & 1, weight + len(generator) - shared - equal


@inline
def _write_partner(strings: Array, string: int, generator: Array, target: int) -> int:
    """Write i * generator * string into the row `target`, and return its sign."""
    column, end = ENTRIES, ENTRIES + strings[string, WEIGHT]
    filled, power_of_i = ENTRIES, 1
    for entry in generator:
        while column < end and strings[string, column] >> 2 < entry >> 2:
            strings[target, filled] = strings[string, column]
            column, filled = column + 1, filled + 1
        letter = 0
        if column < end and strings[string, column] >> 2 == entry >> 2:
            letter = strings[string, column] & 3
            column += 1
        if letter != entry & 3:
            strings[target, filled] = entry ^ letter
            filled += 1
            if letter:
                power_of_i += 1 if letter == (entry & 3) % 3 + 1 else 3
    for rest in range(column, end):
        strings[target, filled] = strings[string, rest]
        filled += 1
    strings[target, WEIGHT] = filled - ENTRIES
    return 1 - (power_of_i & 2)


@inline
def _are_equal(strings: Array, first: int, second: int) -> bool:
    differences = 0
    for column in range(WEIGHT, ENTRIES + strings[first, WEIGHT]):
        differences |= strings[first, column] ^ strings[second, column]
    return differences == 0
