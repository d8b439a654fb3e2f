# wandb sweep conf/sweep/boltzmann.yaml
program: train.py
method: bayes
metric: {name: val/nll, goal: minimize}
parameters:
  model.l2: {distribution: log_uniform_values, min: 1.0e-7, max: 1.0e-3}
  model.terms: {values: [chain, grid, fully_connected]}
  model.likelihood_steps: {values: [0, 50, 200]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=qbm_retina
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
