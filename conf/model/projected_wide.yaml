# model=projected by Pauli propagation, for shallow circuits on many wires such as circuit=grid.
defaults:
  - projected

lr: 0.003
net:
  simulator: pauli
  max_weight: null # exact; a deeper circuit needs a cutoff, such as 6
