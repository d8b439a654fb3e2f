"""Replay the tensor operations behind many matrix gates in few calls.

A circuit makes its matrices one by one, and each call of `matrix_exp` takes longer than the gate.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.simulators.statevector.dense import nearest_unitary
from qtorch.engine.trace.nodes import Node, Slot

# Each treats the matrices of a stack separately.
_BY_MATRIX = torch.matrix_exp, torch.linalg.matrix_exp, Tensor.matrix_exp, nearest_unitary


def in_few_calls(
    nodes: list[Node], matrices: list[int], wanted: Sequence[int], values: Sequence[Tensor]
) -> tuple[list[Node], list[int]]:
    """Nodes that give the same results, and the slots that the `matrices` then have.

    The other `wanted` slots stay. `values` are those of the recording, by slot.
    """
    if not matrices:
        return nodes, matrices
    originals: dict[int, int] = {}  # a replay writes to no tensor, so it needs no copies
    for node in nodes:
        if _is_copy(node, values):
            originals[node.writes[0]] = originals.get(node.reads[0], node.reads[0])
    needed = set(wanted).difference(matrices)
    kept: list[Node] = []
    alike: dict[tuple[Any, ...], list[tuple[int, int]]] = defaultdict(list)
    for node in reversed(nodes):
        if node.writes and node.writes[0] not in needed:
            result = node.writes[0]
            if result in originals:
                continue
            if node.function in _BY_MATRIX and _is_unary(node):
                source = originals.get(node.reads[0], node.reads[0])
                value = values[result]
                alike[node.function, value.shape, value.dtype, value.device].append(
                    (source, result)
                )
                needed.add(source)
                continue
        needed.update(node.reads)
        kept.append(node)
    stacked = [_stacked(key[0], key[1], pairs) for key, pairs in alike.items()]
    return kept[::-1] + stacked, [originals.get(slot, slot) for slot in matrices]


def _is_unary(node: Node) -> bool:
    return len(node.args) == 1 and isinstance(node.args[0], Slot) and not node.kwargs


def _is_copy(node: Node, values: Sequence[Tensor]) -> bool:
    if node.function is torch.as_tensor:
        return len(node.reads) == 1 and values[node.writes[0]] is values[node.reads[0]]
    return node.function is Tensor.clone and _is_unary(node)


def _stacked(
    function: Callable[..., Tensor], shape: torch.Size, pairs: list[tuple[int, int]]
) -> Node:
    reads, writes = map(list, zip(*pairs, strict=True))
    call = functools.partial(_on_each, function)
    return Node(call, tuple(map(Slot, reads)), {}, reads, writes, [shape] * len(writes), False)


def _on_each(function: Callable[..., Tensor], *matrices: Tensor) -> Sequence[Tensor]:
    return function(torch.stack(matrices)).unbind()
