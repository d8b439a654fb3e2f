# @package _global_
defaults:
  - born_meta
  - override /model: born/meta_hidden
  - _self_

description: >-
  The sine curves of born_meta, with a hidden layer among the twelve binary weights, so that a
  posterior's correlations change its mean prediction. Four posteriors learn by first-order MAML.
  The last five rows are references, which know how the tasks are drawn.

sizes:
  default: {epochs: 15, seeds: 4}
  full: {epochs: 100, seeds: 10}

trainer:
  check_val_every_n_epoch: 3

logit_steps:
  model.inner_lr: {log: [0.05, 0.375]}

comparison:
  trial_overrides: []
  space:
    model.inner_lr: {log: [0.02, 0.15]}
    model.lr: {log: [0.03, 0.15]}
    model.net.kl_weight: {log: [0.3, 3.0]}
  models:
    best posterior:
      overrides:
        - model=born/sine_reference
        - model.kind=best_posterior
        - &hidden model.network._target_=qtorch.studies.born.sine_curves.HiddenLayer
    best posterior given the curve:
      overrides: [model=born/sine_reference, model.kind=oracle, *hidden]
  only: # of born_meta's models
    - hardware-efficient meta
    - mean-field meta
    - Bernoulli meta
    - Markov meta
    - mean curve
    - best posterior
    - best posterior given the curve
    - real-valued regression
    - exact Bayes
  pairs:
    - [hardware-efficient meta, mean-field meta]
    - [hardware-efficient meta, Bernoulli meta]
    - [hardware-efficient meta, Markov meta]
    - [Markov meta, Bernoulli meta]
    - [hardware-efficient meta, mean curve]
    - [hardware-efficient meta, best posterior]
    - [hardware-efficient meta, real-valued regression]
