defaults:
  - pqk_audit@audit
  - _self_

_target_: qtorch.studies.kernels.calibration.Calibration
n_rows: 300
engineered_rows: 600
n_engineered: 3
