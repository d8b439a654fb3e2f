defaults:
  - pqk_audit@audit
  - _self_

_target_: qtorch.tasks.kernels.calibration.Calibration
n_rows: 400
engineered_rows: 1000
n_engineered: 3
