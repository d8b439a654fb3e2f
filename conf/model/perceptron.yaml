_target_: qtorch.tasks.Supervised
lr: 0.03
weight_decay: 0.01
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
net:
  _target_: qtorch.baselines.Perceptron
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  trunk: null
  hidden: null # by default just wide enough to have as many parameters as `match`
  match:
    _target_: qtorch.tasks.Hybrid
    input_shape: ${facts.input_shape}
    n_outputs: ${facts.n_outputs}
    trunk: ${..trunk}
    circuit: ${circuit}
    n_wires: ${circuit.n_wires}
