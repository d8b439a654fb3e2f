_target_: qtorch.tasks.Supervised
lr: 0.02
weight_decay: 0.01
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
net:
  _target_: qtorch.tasks.kernels.head.ProjectedNetwork
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  circuit: ${circuit}
  pairs: [] # or adjacent, all
  hidden: 32
  shots: null # exact outputs
  noise: null # or the arguments of qtorch.Noise, such as {depolarizing: 0.01}
