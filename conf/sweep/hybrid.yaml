# wandb sweep conf/sweep/hybrid.yaml
program: train.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 1.0e-3, max: 1.0e-1}
  model.weight_decay: {distribution: log_uniform_values, min: 1.0e-3, max: 1.0}
  circuit.depth: {values: [1, 2, 3]}
  circuit.topology: {values: [ring, chain, full]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=hybrid_digits
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
