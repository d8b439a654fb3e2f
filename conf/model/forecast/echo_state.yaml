defaults:
  - /model/forecast/linear@_here_
  - _self_

encoder:
  _target_: qtorch.tasks.SequenceEncoder
  kind: echo_state
  n_features: ${facts.n_features}
  width: 256 # as many features as the quantum reservoir has
  radius: 0.9
  input_scale: 0.1
