_target_: qtorch.data.Digits
batch_size: 64
seed: ${seed}
