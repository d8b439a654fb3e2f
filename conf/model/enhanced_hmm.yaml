_target_: qtorch.tasks.sequence.measurement.MeasurementTask
lr: 0.05
net:
  _target_: qtorch.sequence.BasisEnhancedHMM
  n_outcomes: 2
  n_states: 2
  n_inputs: ${facts.n_inputs}
