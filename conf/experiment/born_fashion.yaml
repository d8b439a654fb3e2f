# @package _global_
defaults:
  - override /data: fashion
  - override /circuit: born_ansatz
  - override /model: born_classifier
  - _self_

description: >-
  An image classifier whose weights are all ±1, drawn from blocks of qubits, against independent
  Bernoullis, Markov chains of the same size, a straight-through binary net and a real-valued net.

sizes:
  default: {epochs: 14, trial_epochs: 2, doublings: 0}
  full: {epochs: 42, trial_epochs: 10, doublings: 4}

data:
  batch_size: 512

model:
  held_out: [8, 9] # bags and ankle boots

trainer:
  max_epochs: ${sizes.${budget.name}.epochs}
  check_val_every_n_epoch: ${.max_epochs} # once, since validating a posterior runs 64 networks

# Ranges for the nets that have no posterior.
point_estimate:
  model.lr: {log: [2.0e-3, 3.0e-2]}
  model.kl_weight: null
  model.weight_decay: {log: [1.0e-3, 0.3]}

comparison:
  doublings: ${sizes.${budget.name}.doublings}
  trial_overrides: ["trainer.max_epochs=${sizes.${budget.name}.trial_epochs}"]
  columns: [test/acc, test/nll, test/ece, test/auroc]
  space:
    model.lr: {log: [0.04, 0.2]}
    model.kl_weight: {log: [0.02, 0.06]}
  models:
    Born: {}
    Markov: {overrides: [model.net.weights=markov], baseline: true}
    Bernoulli: {overrides: [model.net.weights=bernoulli], baseline: true}
    straight-through:
      overrides: [model.net.weights=straight_through, trainer.check_val_every_n_epoch=1]
      space: ${point_estimate}
      baseline: true
    real-valued:
      overrides: [model.net.weights=real, trainer.check_val_every_n_epoch=1]
      space: ${point_estimate}
      baseline: true
    constant: {overrides: [model=trivial], reference: trivial}
