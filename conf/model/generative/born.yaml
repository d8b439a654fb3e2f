lr: ${size.lr.born}
stalls: 4 # epochs without progress, which lower the rate and then end the training
net:
  _target_: qtorch.tasks.generative.machines.BornModel
  loss: nll # or mmd
  sigma: ${model.sigma}
  machine:
    _target_: qtorch.born.BornMachine
    circuit: ${circuit}
    n_wires: ${facts.n_wires}
    simulator: ${size.simulator}
