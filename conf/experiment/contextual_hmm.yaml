# @package _global_
defaults:
  - override /data: symbol_sequences
  - override /circuit: none
  - override /model: sequence/markov_density

description: >-
  Held-out NLL per symbol of basis-enhanced HMMs, against classical ones with as many hidden
  states, with as many as the enhanced node has values, and with 64. All get the same restarts
  and steps.

objective: val/nll
metric: test/nll

sizes:
  default: {restarts: 3, trial_restarts: 1, steps: 150}
  full: {restarts: 10, trial_restarts: 3, steps: 1000}

model:
  restarts: ${sizes.${budget.name}.restarts}
  steps: ${sizes.${budget.name}.steps}

comparison:
  length: model.steps
  trial_overrides: ["model.restarts=${sizes.${budget.name}.trial_restarts}"]
  space:
    model.classical_lr: {log: [0.1, 0.8]}
    model.lr: {log: [0.01, 0.3]}
  columns: [train/nll, memory]
  models:
    SPECT enhanced 4:
      overrides: [data.name=spect, model.n_states=4, model.enhanced=true]
    SPECT classical 4:
      overrides: [data.name=spect, model.n_states=4, model.enhanced=false]
      baseline: true
    SPECT classical 8:
      overrides: [data.name=spect, model.n_states=8, model.enhanced=false]
      baseline: true
    SPECT classical 64:
      overrides: [data.name=spect, model.n_states=64, model.enhanced=false]
      baseline: true
    promoters enhanced 2:
      overrides: [data.name=promoters, model.n_states=2, model.enhanced=true]
    promoters classical 2:
      overrides: [data.name=promoters, model.n_states=2, model.enhanced=false]
      baseline: true
    promoters classical 8:
      overrides: [data.name=promoters, model.n_states=8, model.enhanced=false]
      baseline: true
    promoters classical 64:
      overrides: [data.name=promoters, model.n_states=64, model.enhanced=false]
      baseline: true
    biofam enhanced 4:
      overrides: [data.name=biofam, model.n_states=4, model.enhanced=true]
    biofam classical 4:
      overrides: [data.name=biofam, model.n_states=4, model.enhanced=false]
      baseline: true
    biofam classical 32:
      overrides: [data.name=biofam, model.n_states=32, model.enhanced=false]
      baseline: true
    biofam classical 64:
      overrides: [data.name=biofam, model.n_states=64, model.enhanced=false]
      baseline: true
    SPECT frequencies:
      overrides: [data.name=spect, model=sequence/symbol_frequencies]
      reference: trivial
    promoters frequencies:
      overrides: [data.name=promoters, model=sequence/symbol_frequencies]
      reference: trivial
    biofam frequencies:
      overrides: [data.name=biofam, model=sequence/symbol_frequencies]
      reference: trivial
  pairs:
    - [SPECT enhanced 4, SPECT classical 4]
    - [SPECT enhanced 4, SPECT classical 8]
    - [SPECT enhanced 4, SPECT classical 64]
    - [promoters enhanced 2, promoters classical 2]
    - [promoters enhanced 2, promoters classical 8]
    - [promoters enhanced 2, promoters classical 64]
    - [biofam enhanced 4, biofam classical 4]
    - [biofam enhanced 4, biofam classical 32]
    - [biofam enhanced 4, biofam classical 64]
