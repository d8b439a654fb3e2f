"""Qiskit circuits and OpenQASM files as circuits. Qubit w becomes wire w."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.circuits.instructions import (
    Instruction,
    Interpreter,
    bits_in,
    without_final_measurements,
)


class ImportedCircuit(nn.Module):
    """Made by `from_qiskit` and `from_qasm`. It runs without Qiskit.

    `input_names` are x's columns, and `weight_names` the entries of `weight`, which start uniform
    in [-pi, pi).
    """

    def __init__(
        self,
        n_wires: int,
        instructions: Sequence[Instruction],
        input_names: Sequence[str],
        weight_names: Sequence[str],
    ) -> None:
        super().__init__()
        self.n_wires, self.instructions = n_wires, tuple(instructions)
        self.input_names, self.weight_names = tuple(input_names), tuple(weight_names)
        self.n_features = len(input_names)
        self.weight = parts.random_angles(len(weight_names)) if weight_names else None
        self.takes_input = bool(input_names)

    def forward(self, qdev: parts.Device, x: Tensor | None = None) -> None:
        values = {} if self.weight is None else {"weight": self.weight.unbind(-1)}
        if self.input_names:
            values["x"] = parts.check_features(self, x, self.n_features).unbind(-1)
        Interpreter(qdev, values).run(self.instructions)

    def extra_repr(self) -> str:
        return f"{self.n_wires}, inputs={self.n_features}, weights={len(self.weight_names)}"


def from_qiskit(
    circuit: Any, inputs: Sequence[Any] | str | None = None, *, final_measurements: bool = False
) -> ImportedCircuit:
    """Turn a Qiskit circuit into a circuit for a `QuantumLayer`. Qubit w becomes wire w.

    The parameters that `inputs` names are read from x. All others are trained, and start uniform in
    [-pi, pi).

    Mid-circuit measurements, resets, `if_test`, `switch` and `for_loop` are carried over. The last
    value of a measured classical bit is an output: `measure=["bit:c[0]"]` gives its mean.

    Args:
        circuit: a `QuantumCircuit`.
        inputs: the parameters that are the columns of x, as a list of parameters or names, or as
            the name of a vector; by default the vector "x".
        final_measurements: whether to keep the measurements that nothing follows. By default they
            are dropped, since the layer measures.
    """
    from qtorch.circuits.qiskit_reader import Reader
    from qtorch.engine import qiskits_own_unitary

    # Qiskit sorts vectors by index, but plain names as text, which would put x10 before x2.
    names = sorted((parameter.name for parameter in circuit.parameters), key=_natural)
    if inputs is None or isinstance(inputs, str):
        pattern = rf"_?{re.escape(inputs or 'x')}(\[\d+\]|_?\d*_?)"
        input_names = [name for name in names if re.fullmatch(pattern, name)]
        if inputs and not input_names:
            raise ValueError(f"no parameter belongs to {inputs!r}; the parameters are {names}")
        input_names = _with_gaps(input_names)
    else:
        input_names = [getattr(parameter, "name", parameter) for parameter in inputs]
        if unknown := [p for p in inputs if isinstance(p, str) and p not in names]:
            raise ValueError(f"there is no parameter {unknown[0]!r}; the parameters are {names}")
    weight_names = [name for name in names if name not in input_names]
    leaves = {name: ("x", k) for k, name in enumerate(input_names)}
    leaves |= {name: ("weight", k) for k, name in enumerate(weight_names)}
    wires, clbits = list(range(circuit.num_qubits)), list(range(circuit.num_clbits))
    with qiskits_own_unitary():
        instructions = list(Reader(leaves).read(circuit, wires, clbits))
    dropped: set[int] = set()
    if not final_measurements:
        instructions, dropped = without_final_measurements(instructions)
    instructions += [
        ("output", [], (_name_of(circuit, number), ("bit", number)))
        for number in sorted(bits_in(instructions) - dropped)
    ]
    return ImportedCircuit(circuit.num_qubits, instructions, input_names, weight_names)


def _name_of(circuit: Any, number: int) -> str:
    places = circuit.find_bit(circuit.clbits[number]).registers
    return f"{places[0][0].name}[{places[0][1]}]" if places else str(number)


def _natural(name: str) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def _with_gaps(names: list[str]) -> list[str]:
    """Element k of a vector is column k, even if the circuit does not use all before it."""
    matches = [re.fullmatch(r"(.*\[|_.*_)(\d+)(\]|_)", name) for name in names]
    if not names or not all(matches):
        return names
    start, last, end = matches[-1].groups()  # type: ignore[union-attr]
    return [f"{start}{k}{end}" for k in range(int(last) + 1)]


def from_qasm(
    path: str | Path, inputs: Sequence[str] | str | None = None, *, final_measurements: bool = False
) -> ImportedCircuit:
    """Turn an OpenQASM 2 or 3 program into a circuit for a `QuantumLayer`.

    A gate that the program defines keeps that definition. The rest is as for `from_qiskit`.

    Args:
        path: a file, or a string that is the program itself.
        inputs: the parameters that are the columns of x, as a list of names or as the name of a
            vector; by default the vector "x". All other parameters are trained.
        final_measurements: whether to keep the measurements that nothing follows. By default they
            are dropped, since the layer measures.
    """
    from qtorch.engine import read_qasm

    # Every statement ends in a semicolon. Unlike `Path.is_file`, `isfile` takes any text.
    is_program = isinstance(path, str) and (";" in path or "\n" in path or not path.strip())
    if is_program and not os.path.isfile(path):  # noqa: PTH113
        circuit = read_qasm(str(path).removeprefix("\ufeff"), Path(), "the text")
    else:
        circuit = read_qasm(Path(path).read_text("utf-8-sig"), Path(path).parent, str(path))
    return from_qiskit(circuit, inputs, final_measurements=final_measurements)
