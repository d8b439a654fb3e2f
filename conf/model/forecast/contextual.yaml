defaults:
  - /model/forecast/lstm@_here_
  - _self_

encoder:
  kind: contextual
  width: 4 # modes
