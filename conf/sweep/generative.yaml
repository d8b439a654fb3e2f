# wandb sweep conf/sweep/generative.yaml
program: train.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 5.0e-3, max: 2.0e-1}
  circuit.depth: {values: [1, 2, 3, 4]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=born_generative
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
