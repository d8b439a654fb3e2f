defaults:
  - /model/classes/lstm@_here_
  - _self_

lr: 0.005
net:
  encoder:
    kind: transformer
    depth: 1
