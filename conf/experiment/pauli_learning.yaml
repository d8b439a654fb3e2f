# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: kernels/pauli_learning

description: >-
  All Pauli expectations of an unknown state, from copies measured singly or in pairs.

metric: test/two_copies_worst-case
minimise: [two_copies_worst-case]

comparison:
  models:
    both learners: {}
    constant: {overrides: [model.reference=trivial], reference: trivial}
