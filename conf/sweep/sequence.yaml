# wandb sweep conf/sweep/sequence.yaml
program: train.py
method: bayes
metric: {name: val/excess, goal: minimize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 1.0e-2, max: 3.0e-1}
  model.net.n_wires: {values: [1, 2, 3]}
  model.net.cell: {values: [projective, ancilla, mixed]}
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - experiment=contextual_pauli
  - logger=wandb
  - test=false
  - ${args_no_hyphens}
