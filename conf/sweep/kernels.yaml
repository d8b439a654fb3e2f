# wandb sweep conf/sweep/kernels.yaml
program: train.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 1.0e-3, max: 1.0e-1}
  model.weight_decay: {distribution: log_uniform_values, min: 1.0e-3, max: 1.0}
  model.net.hidden: {values: [16, 32, 64]}
  circuit.depth: {values: [1, 2, 3]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=pqk_head
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
