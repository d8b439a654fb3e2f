defaults:
  - quantum_rnn
  - _self_

lr: 0.1
net:
  circuit: ${circuit}
