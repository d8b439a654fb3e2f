"""Leave out the steps that only meet zeros. `slot_of` is -1 for a string that is still zero."""

import numpy as np

from qtorch.support.numba.compiling import Array, kernel


@kernel
def keep_scalings(strings: Array, slot_of: Array) -> Array:
    """The slots of the strings that have one, which are those that may be other than zero."""
    kept = np.empty(len(strings), np.int32)
    n_kept = 0
    for string in strings:
        kept[n_kept] = slot_of[string]
        n_kept += slot_of[string] >= 0
    return kept[:n_kept].copy()


@kernel
def keep_turns(
    pairs: Array, first_new: int, slot_of: Array, n_slots: int, n_outputs: int
) -> tuple[Array, Array, int]:
    """The slots of the pairs that are not zero, those to shrink instead, and the count of slots.

    No later step reads a string from `first_new` on, so if that is zero it needs no slot.
    """
    turned, shrunk = np.empty(len(pairs), np.int32), np.empty(len(pairs) // 2, np.int32)
    n_turned = n_shrunk = 0
    for place in range(0, len(pairs), 2):
        a, b = pairs[place], pairs[place + 1]
        if slot_of[a] < 0 and slot_of[b] < 0:
            continue
        if b >= first_new and slot_of[b] < 0:
            shrunk[n_shrunk] = slot_of[a]
            n_shrunk += 1
            continue
        for string in (a, b):
            if slot_of[string] < 0:
                slot_of[string] = string if string < n_outputs else n_slots
                n_slots += string >= n_outputs
            turned[n_turned] = slot_of[string]
            n_turned += 1
    return turned[:n_turned].copy(), shrunk[:n_shrunk].copy(), n_slots
