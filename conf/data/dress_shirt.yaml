_target_: qtorch.data.components.FashionComponents
classes: [3, 6]
n_components: 20
n_train: 450 # kernels cross-validate on the training and validation rows together
n_val: 150
n_test: 200
batch_size: 64
seed: ${seed}
