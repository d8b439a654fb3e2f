"""Find the tensors that a trace starts from: weights, buffers and others older than the call."""

from operator import attrgetter, getitem, is_
from typing import Any

from torch import Tensor

from qtorch.engine.trace.reads import Reads

_describe = attrgetter("shape", "dtype", "requires_grad")


class Weights:
    """They are looked up by name at each call, so that `functional_call` can swap them.

    Another tensor may take the place of one if the circuit could not have told the two apart.
    """

    def __init__(self, reads: Reads, used: list[Tensor]) -> None:
        places = reads.places
        first_places = {key: found[0] for key, found in places.items() if found}
        self._holders = [first_places[id(tensor)][0] for tensor in used]
        self._names = [first_places[id(tensor)][1] for tensor in used]
        self._descriptions = list(map(_describe, used))
        # A trace cannot tell the places of one tensor apart, so they must go on sharing it.
        self._ties = [(found[0], other) for found in places.values() for other in found[1:]]
        # A weight that was only tested for None must still be there.
        used_ids = set(map(id, used))
        self._unused = [
            (holder, name)
            for key, (holder, name) in first_places.items()
            if key not in used_ids and type(holder) is not tuple
        ]
        self._distinct = list(first_places.values()) if reads.compares_identities else []
        self._labels = [
            (*first_places[key], dict(vars(tensor))) for key, tensor in reads.labelled.items()
        ]

    def current(self) -> list[Tensor] | None:
        """The tensors now in the places of those that were used, or None if any is unlike it."""
        try:
            for (holder, name), (other_holder, other_name) in self._ties:
                if holder[name] is not other_holder[other_name]:
                    return None
            for holder, name in self._unused:
                if holder[name] is None:
                    return None
            if (self._distinct or self._labels) and not self._look_the_same_to_python():
                return None
            weights: list[Any] = list(map(getitem, self._holders, self._names))
            return weights if list(map(_describe, weights)) == self._descriptions else None
        except (KeyError, AttributeError):  # a weight was deleted or set to None
            return None

    def _look_the_same_to_python(self) -> bool:
        """For a circuit that asks whether two weights are one, or reads `weight.some_label`."""
        if len({id(holder[name]) for holder, name in self._distinct}) < len(self._distinct):
            return False
        for holder, name, labels in self._labels:
            now = holder[name].__dict__
            if list(now) != list(labels) or not all(map(is_, now.values(), labels.values())):
                return False
        return True


def are_in_place(reads: Reads) -> bool:
    """Whether the circuit left every tensor that it read where it found it."""
    return all(
        type(holder) is tuple or id(holder.get(name)) == tensor_id
        for tensor_id, found in reads.places.items()
        for holder, name in found
    )
