# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: kernels/single_particle

description: >-
  One particle on n sites enters a deep random circuit. Regression on n^2 samples replaces the
  simulation.

objective: val/mae
metric: test/mae

comparison:
  models:
    regression: {}
    constant: {overrides: [model.reference=trivial], reference: trivial}
    the circuit: {overrides: [model.reference=best], reference: best}
