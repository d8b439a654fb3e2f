lr: ${size.lr.rbm}
stalls: 8 # epochs without progress, which lower the rate and then end the training
net:
  _target_: qtorch.baselines.generative.RestrictedBoltzmannMachine
  n_wires: ${facts.n_wires}
  hidden: 64
  chains: 1024
  sweeps: 50
