# wandb sweep conf/sweep/sequence_classes.yaml
program: train.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 5.0e-3, max: 2.0e-1}
  model.net.encoder.width: {values: [2, 3, 4]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=sequence_classes
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
