_target_: qtorch.kernels.GridEmbedding
n_features: 100 # one wire each
depth: 2
coupling: 0.15
trainable: true
