_target_: qtorch.data.sequences.graphs.GraphRecords
n_sites: 3
n_train: 49152
n_test: 2048
split_seed: 0
batch_size: 128
seed: ${seed}
