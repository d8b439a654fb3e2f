defaults:
  - /model/classes/lstm@_here_
  - _self_

net:
  encoder:
    kind: contextual
    width: 4 # modes
