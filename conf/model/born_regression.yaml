_target_: qtorch.tasks.born.regressor.BayesianRegressor
lr: 0.08
weight_decay: 0.0
kl_weight: 0.03
samples: 64 # networks averaged in a prediction
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
net:
  _target_: qtorch.tasks.born.network.BinaryNetwork
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  hidden: [64]
  weights: born
  jitter: 1.0 # spread of the first angles
  block_size: 4
