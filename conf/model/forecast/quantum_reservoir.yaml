defaults:
  - /model/forecast/linear@_here_
  - _self_

encoder:
  _target_: qtorch.tasks.SequenceEncoder
  kind: quantum_reservoir
  n_features: ${facts.n_features}
  width: 4 # qubits of memory, which give 4**width features
  coupling: 0.5
  input_scale: 0.1
