# @package _global_
defaults:
  - override /data: retina
  - override /circuit: none
  - override /model: boltzmann/spikes

description: >-
  Held-out negative log-likelihood of spike patterns from a salamander retina, in nats per time bin:
  a fully connected quantum Boltzmann machine against classical ones, of which "matched" has as many
  parameters. Fits are deterministic, so the intervals of differences come from the test repeats.

objective: val/nll
metric: test/nll

comparison:
  length: model.max_steps
  seeds: 2
  columns: [train/nll, val/nll]
  space:
    model.l2: {log: [1.0e-6, 1.0e-3]}
  models:
    QBM: {}
    QBM by likelihood: {overrides: [model.likelihood_steps=200]}
    independent:
      overrides: [model.classical=independent]
      space: ${comparison.space}
      baseline: true
      reference: trivial
    pairwise: {overrides: [model.classical=pairwise], baseline: true}
    triples: {overrides: [model.classical=triples], baseline: true}
    matched: {overrides: [model.classical=matched], baseline: true}
