_target_: qtorch.tasks.Forecast
lr: 0.02
weight_decay: 0.01
patience: 20 # epochs without a lower validation loss, after which training ends
n_outputs: ${facts.n_outputs}
encoder:
  _target_: qtorch.tasks.SequenceEncoder
  kind: lstm
  n_features: ${facts.n_features}
  max_length: ${facts.window}
  width: 16
