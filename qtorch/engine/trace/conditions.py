"""What must still be true for a trace to be right, and the tensors that it then starts from."""

from torch import Tensor

from qtorch.engine.record.understood import Untraceable
from qtorch.engine.trace.graph import Graph
from qtorch.engine.trace.guards import check_size
from qtorch.engine.trace.reads import Reads
from qtorch.engine.trace.weights import Weights, are_in_place

# Comparing more items of containers than this on each call would be slower than recording.
FREE_ITEMS = 4096
ITEMS_PER_GATE = 256


class Conditions:
    """Guards were taken before each read, so they fail at once if the code changed anything."""

    def __init__(self, reads: Reads, graph: Graph, n_gates: int) -> None:
        self._guards = reads.guards
        self._guards.finish()
        if not (are_in_place(reads) and self._guards.hold()):
            raise Untraceable("it changes attributes or outside state as it runs")
        check_size(self._guards.n_items, FREE_ITEMS + ITEMS_PER_GATE * n_gates)
        self._slots = graph.leaves
        self._weights = Weights(reads, [graph.values[slot] for slot in graph.leaves])

    def first_values(self, x: Tensor | None) -> dict[int, Tensor] | None:
        """The weights and then the input, by slot, or None if a condition no longer holds."""
        weights = self._weights.current() if self._guards.hold() else None
        if weights is None:
            return None
        values = dict(zip(self._slots, weights))  # noqa: B905  (`strict` is slow)
        if x is not None:
            values[0] = x
        return values
