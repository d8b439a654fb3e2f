defaults:
  - /model/born/meta@_here_
  - _self_

inner_lr: 0.05
keep_history: false
net:
  kl_weight: 1.5
  network:
    _target_: qtorch.studies.born.sine_curves.HiddenLayer
