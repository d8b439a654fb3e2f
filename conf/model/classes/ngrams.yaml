_target_: qtorch.tasks.Fitted
net:
  _target_: qtorch.tasks.SequenceReadout
  n_outputs: ${facts.n_outputs}
  encoder:
    _target_: qtorch.baselines.BagOfNgrams
    n_symbols: ${facts.n_symbols}
    longest: 4
