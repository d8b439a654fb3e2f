lr: ${size.lr.born}
net:
  _target_: qtorch.tasks.generative.machines.BornModel
  loss: nll # or mmd
  sigma: ${model.sigma}
  machine:
    _target_: qtorch.born.BornMachine
    circuit: ${circuit}
    n_wires: ${facts.n_wires}
    simulator: ${size.simulator}
