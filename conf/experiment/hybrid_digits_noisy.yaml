# @package _global_
description: >-
  The hybrid digit classifier, tested with gate noise, readout errors and finite shots, after
  training with them and without them. The perceptron is untouched by either.

model:
  _target_: qtorch.tasks.NoisySupervised
  noise: {depolarizing: 0.02, dephasing: 0.01, amplitude_damping: 0.02, readout: 0.02}
  shots: 256
  train_noisy: true

circuit:
  n_wires: 5

trainer:
  max_epochs: 20

comparison:
  space:
    model.lr: {log: [1.0e-2, 3.0e-1]}
    model.weight_decay: {log: [1.0e-3, 1.0]}
  models:
    trained with noise: {}
    trained without noise: {overrides: [model.train_noisy=false], baseline: true}
    perceptron:
      overrides: [model=perceptron]
      space: {model.lr: {log: [3.0e-3, 1.0e-1]}}
      baseline: true
    constant:
      overrides: [model=trivial, model._target_=qtorch.tasks.trivial.Trivial]
      reference: trivial
