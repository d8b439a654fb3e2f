"""The few things that capturing a training step asks of CUDA."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class Card:
    """Captures graphs on one CUDA device. They share working memory, so one runs at a time."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    @staticmethod
    def serves(device: torch.device) -> bool:
        return device.type == "cuda"

    def share_in_use(self) -> float:
        """The fraction of the card's memory that torch holds."""
        total = torch.cuda.get_device_properties(self.device).total_memory
        return torch.cuda.memory_reserved(self.device) / total

    @contextmanager
    def side_stream(self) -> Iterator[None]:
        """Work in the capture's stream, for which libraries must set themselves up beforehand."""
        main = torch.cuda.current_stream(self.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
                yield
        finally:
            main.wait_stream(self._stream)

    @contextmanager
    def noting_waits(self) -> Iterator[list[str]]:
        """Yield a list that, after the block, names the lines that waited for the card."""
        waits: list[str] = []
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            warnings.filterwarnings("always", "called a synchronizing CUDA operation")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                yield waits
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        for warning in caught:
            if "called a synchronizing CUDA operation" in str(warning.message):
                waits.append(f"{warning.filename}:{warning.lineno}")
            else:
                warnings.showwarning(
                    warning.message, warning.category, warning.filename, warning.lineno
                )

    def capture(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """Capture the launches of `work`, without running them.

        The function returned runs them, and gives what `work` returned, filled with new values.
        """
        graph = torch.cuda.CUDAGraph()
        # With "thread_local", a DataLoader's thread may go on pinning memory meanwhile.
        capturing = torch.cuda.graph(
            graph, self._pool, self._stream, capture_error_mode="thread_local"
        )
        with self.side_stream(), capturing:
            result = work()
        return _Replay(graph, result, self._live_tensors())

    def _live_tensors(self) -> list[Tensor]:
        """All tensors on the card. A graph holds bare addresses, of cached tables among others.

        Were a cache to drop such a table, the graph would read whatever took its place.
        """
        tensors = [value for value in gc.get_objects() if issubclass(type(value), Tensor)]
        return [tensor for tensor in tensors if tensor.device == self.device]


class _Replay:
    def __init__(self, graph: torch.cuda.CUDAGraph, result: Any, kept: list[Tensor]) -> None:
        self.graph = graph
        self.result = result
        self.kept = kept

    def __call__(self) -> Any:
        self.graph.replay()
        return self.result
