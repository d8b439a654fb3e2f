_target_: qtorch.tasks.Supervised
lr: 0.02
weight_decay: 0.01
net:
  _target_: qtorch.tasks.SequenceClassifier
  n_outputs: ${facts.n_outputs}
  n_symbols: ${facts.n_symbols}
  n_features: ${facts.n_features}
  encoder:
    _target_: qtorch.tasks.SequenceEncoder
    kind: lstm
    n_features: ${facts.n_features}
    max_length: ${facts.max_length}
    width: 16
    pooling: mean # of the outputs at all steps; or last
