_target_: qtorch.tasks.Supervised
lr: 0.1
weight_decay: 0.01
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
net:
  _target_: qtorch.tasks.Hybrid
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  trunk: null
  circuit: ${circuit}
  n_wires: ${circuit.n_wires}
  n_features: null # by default the circuit's n_features, or else n_wires
  measure: bloch
  backend: auto
  shots: null # exact outputs
  noise: null # or the arguments of qtorch.Noise, such as {depolarizing: 0.01}
