# @package _global_
defaults:
  - override /data: digits
  - override /circuit: shadow_reuploading
  - override /model: shadows/explicit

description: >-
  A re-uploading circuit on six principal components, its Fourier surrogates off the grid, and the
  same frequencies trained directly on the data. Beside them, a Grover-type model that one shot
  shadows and that no cheap surrogate imitates.

features: {count: 6, scale: 0.5, whitening: 0.0} # count: as many as the circuit reads
snapshots: []

data:
  batch_size: 128

trainer:
  max_epochs: 60
  check_val_every_n_epoch: 5

comparison:
  columns: [test/acc_surrogate, test/surrogate_deviation]
  space:
    features.scale: {log: [0.2, 1.0]}
  models:
    circuit:
      space: {model.lr: {log: [2.0e-2, 3.0e-1]}}
    direct Fourier:
      overrides: [model=shadows/fourier]
      space:
        model.ridge: {log: [1.0e-5, 1.0e-3]}
        model.decay: {linear: [0.5, 2.0]}
      baseline: true
    MLP:
      overrides: [model=shadows/mlp]
      space: {model.lr: {log: [2.0e-2, 3.0e-1]}}
      baseline: true
    constant: {overrides: [model=trivial], reference: trivial}
