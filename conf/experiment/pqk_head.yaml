# @package _global_
defaults:
  - override /model: projected

description: >-
  The projected features of a TorchQuantum circuit under a neural head, against a perceptron with at
  least as many parameters.

trainer:
  max_epochs: 15

comparison:
  space:
    model.lr: {log: [3.0e-3, 1.0e-1]}
    model.weight_decay: {log: [1.0e-3, 1.0]}
  models:
    projected features: {}
    perceptron: {overrides: [model=projected_rival], baseline: true}
    constant: {overrides: [model=trivial], reference: trivial}
