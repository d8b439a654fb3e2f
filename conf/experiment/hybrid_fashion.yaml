# @package _global_
defaults:
  - hybrid_digits
  - override /data: fashion
  - _self_

description: >-
  Fashion-MNIST with two convolutions, a circuit and a linear head, against the same circuit
  without entanglers and a convolutional network with at least as many parameters.

sizes:
  default: {epochs: 6, trial_epochs: 2, doublings: 0}
  full: {epochs: 30, trial_epochs: 10, doublings: 4}

circuit:
  n_wires: 8

model:
  lr: 0.005
  net:
    trunk:
      _target_: qtorch.baselines.ConvFeatures
      input_shape: ${facts.input_shape}
      channels: [16, 32]

trainer:
  max_epochs: ${sizes.${budget.name}.epochs}

comparison:
  doublings: ${sizes.${budget.name}.doublings}
  trial_overrides: ["trainer.max_epochs=${sizes.${budget.name}.trial_epochs}"]
  space: &space
    model.lr: {log: [1.0e-3, 3.0e-2]}
    model.weight_decay: {log: [1.0e-3, 0.3]}
  models:
    perceptron: {space: *space}
