# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: boltzmann/circuit_bias

description: >-
  The bias of Gibbs states that a circuit prepares from sampled basis states and measures with
  shots: its log Z and moments against those of the exact solver.

objective: val/error
metric: test/error

comparison:
  seeds: 1 # the study repeats each case itself
  models:
    circuit solver: {}
