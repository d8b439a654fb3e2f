_target_: qtorch.tasks.Fitted
net:
  _target_: qtorch.tasks.SequenceReadout
  n_outputs: ${facts.n_outputs}
  n_symbols: ${facts.n_symbols}
  n_features: ${facts.n_features}
  encoder:
    _target_: qtorch.tasks.SequenceEncoder
    kind: quantum_reservoir
    n_features: ${facts.n_features}
    width: 4 # qubits of memory, which give 4**width features
    pooling: mean
    input_scale: 0.3
    coupling: 0.5
