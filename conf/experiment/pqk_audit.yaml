# @package _global_
defaults:
  - override /data: audit
  - override /circuit: none
  - override /model: pqk_audit

description: >-
  Can a quantum kernel help on this table? Projected and fidelity kernels against classical models,
  all tuned on the same folds. g is the geometric difference to the closest classical kernel, d the
  effective dimension, and s the model complexity of the labels.

objective: val/gain
metric: test/gain
maximise: [gain]

comparison:
  seeds: 1 # another seed only redraws the folds
  models:
    audit: {}
    constant: {overrides: [model.reference=trivial], reference: trivial}
