"""What the built-in circuits ask about a device or a circuit, in a form that Dynamo can trace."""

from typing import Any

import torch
from torch import nn

from qtorch.engine.record import driver


def writes_to_graph(qdev: Any) -> bool:
    """Whether the device has `rotate_all`, which spares the compiler its work on each angle."""
    return hasattr(type(qdev), "rotate_all")


def takes_input(circuit: nn.Module) -> bool:
    """`driver.takes_input`, whose look at the signature Dynamo cannot follow."""
    if not torch.compiler.is_dynamo_compiling() or hasattr(circuit, "takes_input"):
        return driver.takes_input(circuit)
    from qtorch.engine.record.graphs import static

    return static.method_takes_input(type(circuit).forward)
