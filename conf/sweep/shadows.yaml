# wandb sweep conf/sweep/shadows.yaml
program: train.py
method: bayes
metric: {name: val/loss, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 1.0e-2, max: 3.0e-1}
  model.l1: {distribution: log_uniform_values, min: 1.0e-5, max: 1.0e-2}
  features.scale: {distribution: log_uniform_values, min: 1.0, max: 10.0}
  circuit.depth: {values: [2, 4, 6, 12]}
  circuit.entangler: {values: [cz, cnot]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=shadow_flipped
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
