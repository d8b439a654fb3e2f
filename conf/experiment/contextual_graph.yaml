# @package _global_
defaults:
  - override /data: graph_records
  - override /model: sequence/graph_cell

description: >-
  Store a weighted graph on n sites, then answer four measurements of its state. 2n qubits are always
  valid, and a classical model that is always valid needs n(n-1)/2 bits. The task is qtorch's own.
  Models have 3 sites unless their name says otherwise, and only the cell and the networks train.

objective: val/excess
metric: test/excess

sizes:
  default: {trials: 3, epochs: 4, doublings: 1}
  full: {trials: 16, epochs: 64, doublings: 4}

trainer:
  max_epochs: ${sizes.${budget.name}.epochs}
  gradient_clip_val: 1.0

comparison:
  trials: ${sizes.${budget.name}.trials}
  doublings: ${sizes.${budget.name}.doublings}
  trial_overrides: [+trainer.limit_train_batches=0.5]
  columns: [test/nll, test/valid, memory, bits]
  models:
    trained cell:
      overrides: [model=sequence/graph_cell]
      space: {model.lr: {log: [0.05, 0.2]}}
    LSTM:
      baseline: true
      overrides: [model=sequence/graph_network, model.net.kind=lstm]
      space: {model.lr: {log: [0.005, 0.04]}}
    Transformer:
      baseline: true
      overrides: [model=sequence/graph_network, model.net.kind=transformer, model.net.width=32]
      space: {model.lr: {log: [0.004, 0.03]}}
    exact quantum:
      reference: best
      overrides: [model=sequence/graph_reference, model.kind=quantum]
    sketch 16:
      baseline: true
      overrides: [model=sequence/graph_reference, model.kind=sketch]
    frequencies:
      baseline: true
      reference: trivial
      overrides: [model=sequence/graph_reference, model.kind=frequencies]
    exact quantum, 100 sites:
      reference: best
      overrides: [model=sequence/graph_reference, model.kind=quantum, data.n_sites=100, data.n_train=2048]
    sketch 16, 100 sites:
      baseline: true
      overrides: [model=sequence/graph_reference, model.kind=sketch, data.n_sites=100, data.n_train=2048]
    sketch 4, 100 sites:
      baseline: true
      overrides: [model=sequence/graph_reference, model.kind=sketch, model.n_probes=4, data.n_sites=100, data.n_train=2048]
    frequencies, 100 sites:
      baseline: true
      reference: trivial
      overrides: [model=sequence/graph_reference, model.kind=frequencies, data.n_sites=100, data.n_train=2048]
  pairs:
    - [trained cell, LSTM]
    - [trained cell, Transformer]
    - [trained cell, sketch 16]
    - [trained cell, frequencies]
