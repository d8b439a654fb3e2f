_target_: qtorch.data.sequences.paulis.PauliRecords
paulis: square # or a number of qubits, for all their Paulis
length: 12
n_train: 32768
n_test: 2048
focus: 0.0 # the share of training sequences that keep to the products of three Paulis
split_seed: 0
batch_size: 128
seed: ${seed}
