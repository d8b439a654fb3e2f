lr: ${size.lr.autoregressive}
stalls: 4 # epochs without progress, which lower the rate and then end the training
weight_decay: 0.1
net:
  _target_: qtorch.baselines.generative.Autoregressive
  n_wires: ${facts.n_wires}
  hidden: 128
