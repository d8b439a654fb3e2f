_target_: qtorch.tasks.Fitted
net:
  _target_: qtorch.tasks.SequenceReadout
  n_outputs: ${facts.n_outputs}
  n_symbols: ${facts.n_symbols}
  n_features: ${facts.n_features}
  encoder:
    _target_: qtorch.baselines.RandomConvolutions
    n_features: ${facts.n_features}
    max_length: ${facts.max_length}
    taps: 9
    n_kernels: 2000
