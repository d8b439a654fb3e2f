# @package _global_
defaults:
  - override /data: sine_tasks
  - override /circuit: born_ansatz
  - override /model: born/meta
  - _self_

description: >-
  Sine curves from five points, with twelve binary weights. Four posteriors, each learned per task,
  jointly and by first-order MAML; then a learned Born prior in place of the uniform one, and the
  free energy in place of the prediction's error as the outer loss.

objective: val/rmse
metric: test/rmse

sizes:
  default: {epochs: 5, seeds: 5, doublings: 1}
  full: {epochs: 25, seeds: 10, doublings: 4}

circuit:
  n_wires: 12

posterior: hardware_efficient # these two name entries of `posteriors`
prior: uniform
posteriors:
  uniform: null
  hardware_efficient:
    _target_: qtorch.born.BornMachine
    circuit: ${circuit}
    n_wires: ${circuit.n_wires}
  mean_field:
    _target_: qtorch.born.BornMachine
    circuit: {_target_: qtorch.born.MeanFieldAnsatz, n_wires: "${circuit.n_wires}"}
    n_wires: ${circuit.n_wires}
  bernoulli: {_target_: qtorch.born.Bernoullis, size: "${circuit.n_wires}"}
  markov: {_target_: qtorch.born.MarkovChains, n_wires: "${circuit.n_wires}", link: logit}

trainer:
  max_epochs: ${sizes.${budget.name}.epochs}
  limit_train_batches: 40

# Ranges: a step moves a logit less than an angle, and learning from scratch has no outer loop.
logit_steps:
  model.inner_lr: {log: [0.12, 0.8]}
from_scratch:
  model.inner_lr: {log: [0.05, 0.5]}
  model.lr: null
  model.net.kl_weight: {log: [0.8, 5.0]}

comparison:
  doublings: ${sizes.${budget.name}.doublings}
  seeds: ${sizes.${budget.name}.seeds}
  trial_overrides: [model.keep_history=false, +trainer.check_val_every_n_epoch=5]
  columns: [test/rmse]
  space:
    model.inner_lr: {log: [0.05, 0.3]}
    model.lr: {log: [0.02, 0.08]}
    model.net.kl_weight: {log: [2.0, 5.0]}
  models:
    hardware-efficient meta: {}
    hardware-efficient joint: {overrides: [model.algorithm=joint]}
    hardware-efficient per-task:
      overrides: [model.algorithm=per_task, model.inner_steps=20]
      space: ${from_scratch}
    mean-field meta: {overrides: [posterior=mean_field]}
    mean-field joint: {overrides: [posterior=mean_field, model.algorithm=joint]}
    mean-field per-task:
      overrides: [posterior=mean_field, model.algorithm=per_task, model.inner_steps=20]
      space: ${from_scratch}
    Bernoulli meta: {overrides: [posterior=bernoulli], space: "${logit_steps}", baseline: true}
    Bernoulli joint:
      overrides: [posterior=bernoulli, model.algorithm=joint]
      space: ${logit_steps}
      baseline: true
    Bernoulli per-task:
      overrides: [posterior=bernoulli, model.algorithm=per_task, model.inner_steps=20]
      space: ${from_scratch}
      baseline: true
    Markov meta: {overrides: [posterior=markov], space: "${logit_steps}", baseline: true}
    Markov joint:
      overrides: [posterior=markov, model.algorithm=joint]
      space: ${logit_steps}
      baseline: true
    Markov per-task:
      overrides: [posterior=markov, model.algorithm=per_task, model.inner_steps=20]
      space: ${from_scratch}
      baseline: true
    learned Born prior: {overrides: [prior=hardware_efficient]}
    hardware-efficient free energy: {overrides: [model.outer=free_energy]}
    mean-field free energy: {overrides: [posterior=mean_field, model.outer=free_energy]}
    mean curve: # this and the rest are references, which know how the tasks are drawn
      reference: trivial
      overrides: [model=born/sine_reference, model.kind=mean_curve]
    best posterior:
      reference: best
      overrides: [model=born/sine_reference, model.kind=best_posterior]
    best posterior given the curve:
      reference: best
      overrides: [model=born/sine_reference, model.kind=oracle]
    real-valued regression:
      reference: best
      overrides: [model=born/sine_reference, model.kind=regression]
    exact Bayes:
      reference: best
      overrides: [model=born/sine_reference, model.kind=bayes]
  pairs:
    - [hardware-efficient meta, hardware-efficient joint]
    - [hardware-efficient meta, hardware-efficient per-task]
    - [hardware-efficient meta, mean-field meta]
    - [hardware-efficient meta, Bernoulli meta]
    - [hardware-efficient meta, Markov meta]
    - [learned Born prior, hardware-efficient meta]
    - [hardware-efficient free energy, mean-field free energy]
    - [hardware-efficient meta, mean curve]
    - [hardware-efficient meta, best posterior]
    - [hardware-efficient meta, real-valued regression]
