# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: kernels/calibration

description: >-
  How often the audit says "possible" on twenty classical data sets, and on engineered ones.

metric: test/possible_on_classical
minimise: [possible_on_classical]

comparison:
  seeds: 1
  models:
    audit: {}
