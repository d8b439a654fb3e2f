defaults:
  - pqk_audit@audit
  - _self_

_target_: qtorch.studies.kernels.calibration.Calibration
n_rows: 300 # classical and engineered data sets alike are audited at this size
engineered_rows: 600 # and both again at this one
n_engineered: 3
reference: null # trivial always says "no", and best knows where the data come from
