lr: ${size.lr.autoregressive}
weight_decay: 0.1
net:
  _target_: qtorch.baselines.generative.Autoregressive
  n_wires: ${facts.n_wires}
  hidden: 128
