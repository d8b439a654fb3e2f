_target_: qtorch.tasks.Fitted
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
net:
  _target_: qtorch.baselines.LinearModel
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  penalty: 1.0
