# @package _global_
description: >-
  A circuit between two linear layers, against the same circuit without entanglers and a
  perceptron with at least as many parameters.

trainer:
  max_epochs: 30

comparison:
  space:
    model.lr: {log: [1.0e-2, 3.0e-1]}
    model.weight_decay: {log: [1.0e-3, 1.0]}
  models:
    hybrid: {}
    no entanglers: {overrides: [circuit.topology=none], baseline: true}
    perceptron:
      overrides: [model=perceptron]
      space: {model.lr: {log: [3.0e-3, 1.0e-1]}}
      baseline: true
    constant: {overrides: [model=trivial], reference: trivial}
