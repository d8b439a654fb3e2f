# @package _global_
defaults:
  - override /data: dress_shirt
  - override /model: kernels/fashion

description: >-
  The Fashion-MNIST study of Huang et al.: classical, fidelity and projected kernels on real,
  quantum and engineered labels. model=projected trains a TorchQuantum circuit's projected features
  under a neural head instead.

metric: test/acc

sizes:
  default: {widths: [8, 12]}
  full: {widths: [8, 12, 16, 20]}

comparison:
  columns: [test/engineered_gain_E3_n12, test/engineered_gain_control_n12]
  models:
    kernels: {}
    projected head:
      overrides: [model=projected]
      space: &space
        model.lr: {log: [3.0e-3, 1.0e-1]}
        model.weight_decay: {log: [1.0e-3, 1.0]}
    perceptron: {overrides: [model=projected_rival], space: *space, baseline: true}
    constant: {overrides: [model=trivial], reference: trivial}
