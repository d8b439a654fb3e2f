# @package _global_
defaults:
  - override /data: dress_shirt
  - override /circuit: grid
  - override /model: kernels/wide

description: >-
  Projected features of a shallow circuit on 100 wires, one for each principal component of
  Fashion-MNIST's dresses and shirts, against tuned classical models. model=projected_wide trains
  the circuit under a neural head instead.

metric: test/acc
maximise: [gain]

data:
  n_components: ${circuit.n_features}
  n_test: 1000

trainer:
  max_epochs: 10

comparison:
  columns: [test/classical_acc]
  pairs: [[projected head, perceptron]] # the kernels meet stronger rivals within their own run
  models:
    kernels: {}
    projected head:
      overrides: [model=projected_wide]
      space: &space
        model.lr: {log: [1.0e-3, 3.0e-2]}
        model.weight_decay: {log: [1.0e-3, 1.0]}
    perceptron: {overrides: [model=projected_rival], space: *space, baseline: true}
    constant: {overrides: [model=trivial], reference: trivial}
