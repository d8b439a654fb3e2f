_target_: qtorch.tasks.Fitted
net:
  _target_: qtorch.tasks.SequenceReadout
  n_outputs: ${facts.n_outputs}
  n_symbols: ${facts.n_symbols}
  n_features: ${facts.n_features}
  encoder:
    _target_: qtorch.tasks.SequenceEncoder
    kind: echo_state
    n_features: ${facts.n_features}
    width: 256 # as many features as the quantum reservoir has
    pooling: mean
    input_scale: 0.3
    radius: 0.9
