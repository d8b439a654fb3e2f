# wandb sweep conf/sweep/born.yaml
program: train.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 1.0e-2, max: 3.0e-1}
  model.kl_weight: {distribution: log_uniform_values, min: 1.0e-3, max: 0.3}
  circuit.n_wires: {values: [2, 4, 6]}
  circuit.depth: {values: [0, 1, 2]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=born_fashion
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
