_target_: qtorch.tasks.sequence.measurement.MeasurementTask
lr: 0.05
net:
  _target_: qtorch.sequence.fermion_cell.FermionCell
  n_inputs: ${facts.n_inputs}
  n_modes: 4
  back_action: true # false: each input and outcome pick a rotation instead
