lr: 0.01
net:
  _target_: qtorch.baselines.generative.RestrictedBoltzmannMachine
  n_wires: ${facts.n_wires}
  hidden: 64
  chains: 2000
  sweeps: 50
