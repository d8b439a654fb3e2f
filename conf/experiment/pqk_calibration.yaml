# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: kernels/calibration

description: >-
  How often the audit gives each verdict on classical data sets, and on engineered ones with as
  many rows.

metric: test/possible_on_classical
minimise: [possible_on_classical]

comparison:
  seeds: 1
  models:
    audit: {}
    always no: {overrides: [model.reference=trivial], reference: trivial}
    known origin: {overrides: [model.reference=best], reference: best}
