defaults:
  - /model/classes/lstm@_here_
  - _self_

net:
  encoder:
    kind: gru
