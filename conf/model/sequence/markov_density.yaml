_target_: qtorch.studies.sequence.density.DensityStudy
n_outcomes: ${facts.n_outcomes}
n_states: 4
enhanced: true
restarts: 3
steps: 150 # in each of the two stages
classical_lr: 0.2
lr: 0.03
