"""Gates that mean the same in Qiskit, with the same order of wires and angles."""

from qtorch.engine.compile.gates import GATES

_SAME = "x y z h s sdg t tdg sx sxdg rx ry rz p r u cx cy cz cs csdg csx ch swap iswap dcx ecr"
_SAME += " crx cry crz cp cu rxx ryy rzz rzx ccx ccz cswap rccx c3sx u2 cu3"
_PAIRS = {name: name for name in _SAME.split()}
_PAIRS |= {"id": "i", "xx_plus_yy": "xxplusyy", "xx_minus_yy": "xxminyy", "rcccx": "rc3x"}

FROM_QISKIT = _PAIRS | {"u1": "u1", "u3": "u3", "cu1": "cu1"}
# Aliases share their lowering, which therefore serves as the key.
_BY_LOWERING = {GATES[ours]: theirs for theirs, ours in _PAIRS.items()}
TO_QISKIT = {name: _BY_LOWERING[gate] for name, gate in GATES.items() if gate in _BY_LOWERING}
