_target_: qtorch.tasks.Supervised
lr: 0.03
weight_decay: 0.01
net:
  _target_: qtorch.baselines.Perceptron
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  hidden: 256
