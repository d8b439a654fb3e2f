defaults:
  - /model/classes/quantum@_here_
  - _self_

net:
  encoder:
    width: null # the circuit's wires less the ancilla
    circuit: ${circuit}
