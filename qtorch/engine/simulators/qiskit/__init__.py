"""Everything that touches Qiskit. Wire w is qubit w, so Qiskit's labels read backwards."""

from importlib.util import find_spec

if find_spec("qiskit") is None:
    raise ImportError("this needs Qiskit; install qtorch's [qiskit] extra")
