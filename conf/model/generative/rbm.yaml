lr: ${size.lr.rbm}
net:
  _target_: qtorch.baselines.generative.RestrictedBoltzmannMachine
  n_wires: ${facts.n_wires}
  hidden: 64
  chains: 1024
  sweeps: 50
