# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: kernels/discrete_log

description: >-
  Labels that depend on a discrete logarithm: a projected kernel that is given the logarithm,
  against classical models that are given the bits.

objective: val/acc
metric: test/acc

comparison:
  models:
    projected kernel: {}
    constant: {overrides: [model.reference=trivial], reference: trivial}
    secret rule: {overrides: [model.reference=best], reference: best}
