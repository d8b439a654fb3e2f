defaults:
  - quantum_rnn
  - _self_

lr: 0.1
net:
  circuit: ${circuit}
  shots: null # exact outputs
  noise: null # or the arguments of qtorch.Noise, such as {depolarizing: 0.01}
