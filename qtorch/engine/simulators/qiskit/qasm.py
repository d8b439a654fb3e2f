"""Read OpenQASM with Qiskit's parsers, keeping the meaning of the gates that a program defines."""

import re
from pathlib import Path

from openqasm3.parser import QASM3ParsingError
from qiskit import QuantumCircuit, qasm2, qasm3
from qiskit.exceptions import QiskitError

_STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_VERSION = re.compile(r"\bOPENQASM\s+(\d+)")
_DEFINITION = re.compile(r"\bgate\s+(\w+)")
_INCLUDE = re.compile(r'\binclude\s*"([^"]+)"\s*;')


def read_qasm(text: str, folder: Path, label: str) -> QuantumCircuit:
    """Parse a program whose includes lie in `folder`. Without a version line, 2 is tried first."""
    version = _VERSION.search(_code(text))
    problems = []
    for number in (int(version[1]),) if version else (2, 3):
        try:
            circuit = _read_version_2(text, folder) if number == 2 else _read_version_3(text)
        except (QiskitError, QASM3ParsingError) as error:
            problems.append(f"as version {number}: {str(error) or 'a syntax error'}")
            continue
        if not circuit.num_qubits:
            raise ValueError(f"{label} is empty: it declares no qubits")
        return circuit
    raise ValueError(f"{label} is not OpenQASM that Qiskit can read ({'; '.join(problems)})")


def _code(text: str) -> str:
    """The text without its comments, but with all its lines."""
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or " " + "\n" * match[0].count("\n"), text)


def _read_version_2(text: str, folder: Path) -> QuantumCircuit:
    """Qiskit writes some gates without defining them. Its own stand in for those alone."""
    text = _with_includes(text, folder, unopened={"qelib1.inc"})
    defined = set(_DEFINITION.findall(text))
    implied = [gate for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if gate.name not in defined]
    return qasm2.loads(text, include_path=[], custom_instructions=implied)


def _with_includes(text: str, folder: Path, unopened: set[str]) -> str:
    """The text with each included file in place of its statement. Qiskit reports missing ones."""

    def contents(statement: re.Match[str]) -> str:
        name = statement[1]
        if name in unopened or not (folder / name).is_file():
            return statement[0]
        return _with_includes((folder / name).read_text("utf-8-sig"), folder, unopened | {name})

    return _INCLUDE.sub(contents, _code(text))


def _read_version_3(text: str) -> QuantumCircuit:
    """Qiskit controls and synthesises gates by name, so a program's own are given new names."""
    defined = set(_DEFINITION.findall(_code(text)))

    def renamed(word: re.Match[str]) -> str:
        return f"own_{word[0]}_" if word[0] in defined else word[0]

    return qasm3.loads(re.sub(r'"[^"\n]*"|\w+', renamed, text))
