# @package _global_
defaults:
  - override /data: cube_roots
  - override /circuit: none
  - override /model: shadows/cube_root

description: >-
  Labels that depend on the discrete cube root of the input. The shadow model factors the modulus,
  by trial division as a declared stand-in for Shor's algorithm, and is deployed from one shot. Its
  rivals see only the samples; a control is given the roots.

objective: val/acc

trainer:
  max_epochs: 20
  check_val_every_n_epoch: 2

comparison:
  columns: [test/acc]
  models:
    shadow model: {}
    MLP:
      overrides: [model=shadows/cube_root_mlp]
      space: &mlp
        model.lr: {log: [3.0e-3, 1.0e-1]}
        model.weight_decay: {log: [1.0e-3, 0.3]}
      baseline: true
    boosted trees:
      overrides: [model=shadows/cube_root_trees]
      space:
        model.learning_rate: {log: [2.0e-2, 0.5], limits: [null, 1.0]}
        model.max_leaf_nodes: {log: [8, 128], limits: [2, null]}
      baseline: true
    MLP given the roots:
      overrides: [model=shadows/cube_root_mlp, data.reveal_roots=true]
      space: *mlp
      baseline: true
    constant: {overrides: [model=trivial], reference: trivial}
