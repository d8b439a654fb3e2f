lr: ${size.lr.iqp}
stalls: 8 # epochs without progress, which lower the rate and then end the training
net:
  _target_: qtorch.tasks.generative.machines.IQPModel
  n_wires: ${facts.n_wires}
  order: ${size.iqp_order} # a gate on each set of up to this many wires
  max_gates: 100000 # if that makes more, only the most correlated pairs get gates
  loss: mmd # or nll, up to 24 wires
  spread: 0.5
  sigma: ${model.sigma}
  masks: 512
  draws: 256
