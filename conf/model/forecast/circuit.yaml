defaults:
  - /model/forecast/quantum@_here_
  - _self_

encoder:
  width: null # the circuit's wires less the ancilla
  circuit: ${circuit}
