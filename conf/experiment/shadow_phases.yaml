# @package _global_
defaults:
  - override /data: shadow_records
  - override /circuit: none
  - override /model: shadows/phases

description: >-
  Classify states from their measurement records alone: the shadow kernel against linear and RBF
  kernels on estimated one- and two-wire expectations, all tuned on the same folds. Without
  data.path, the records are of ground states of a spin chain with three phases.

objective: val/acc
metric: test/acc

comparison:
  seeds: 1 # another seed only redraws the folds
  models:
    shadow kernel: {}
    constant: {overrides: [model.reference=trivial], reference: trivial}
