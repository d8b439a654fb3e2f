# @package _global_
defaults:
  - override /data: digits
  - override /circuit: shadow_state
  - override /model: shadows/flipped

description: >-
  A flipped layer whose weight matrix is made of Pauli expectations, exact and deployed from records
  of 100 to 100,000 snapshots. Its rivals get the same principal components: a product state, ridge,
  a linear model with free coefficients and the same loss, and a perceptron.

features: {count: 27, scale: 1.0, whitening: 0.5} # 27 x 10 of the 276 local Paulis on 8 wires
snapshots: [100, 1000, 10000, 100000]

data:
  batch_size: 128

trainer:
  max_epochs: 60
  check_val_every_n_epoch: 5

comparison:
  columns: [test/acc_shadowed, test/bound_held]
  models:
    flipped:
      space: &flipped
        model.lr: {log: [2.0e-2, 3.0e-1]}
        features.scale: {log: [1.0, 10.0]}
    product state:
      overrides: [circuit.topology=none, model.n_records=0]
      space: *flipped
      baseline: true
    ridge:
      overrides: [model=shadows/ridge]
      space: {model.ridge: {log: [1.0e-5, 1.0e-1]}}
      baseline: true
    linear:
      overrides: [model=shadows/logistic]
      space: &classical
        model.lr: {log: [1.0e-2, 3.0e-1]}
        model.weight_decay: {log: [1.0e-3, 0.3]}
      baseline: true
    MLP:
      overrides: [model=shadows/mlp]
      space: *classical
      baseline: true
    constant: {overrides: [model=trivial], reference: trivial}
