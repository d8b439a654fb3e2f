defaults:
  - /model/forecast/lstm@_here_
  - _self_

lr: 0.005
encoder:
  kind: transformer
  depth: 1
