defaults:
  - pauli_square
  - _self_

paulis: 3
n_train: 98304
focus: 0.75
batch_size: 512
