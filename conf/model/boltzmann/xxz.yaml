_target_: qtorch.studies.boltzmann.xxz.XXZStudy
n_wires: 8
terms: [fully_connected]
real: true # the target is real, so Y fields would only collect shot noise
pretraining: null # or mean_field, chain, grid; fermionic also needs it among the terms
j: -0.5
delta: -0.7
h: -0.8
epsilon: 0.1
shots: 4000 # per term and step, in the model and in the target
step_size: null # the theorem's
max_steps: 50000
solver: auto
