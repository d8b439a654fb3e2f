defaults:
  - /model/classes/lstm@_here_
  - _self_

net:
  encoder:
    kind: quantum
    width: 3 # qubits of memory
    cell: ancilla # it is reset at each step, so the memory fades; or projective, mixed
