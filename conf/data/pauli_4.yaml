defaults:
  - pauli_square
  - _self_

paulis: 4
n_train: 1048576
focus: 0.9
batch_size: 4096
