_target_: qtorch.data.FashionMNIST
batch_size: 128
seed: ${seed}
