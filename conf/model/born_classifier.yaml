_target_: qtorch.tasks.born.classifier.BayesianClassifier
lr: 0.08
weight_decay: 0.0
kl_weight: 0.03
samples: 64 # networks averaged in a prediction
held_out: [] # classes that a twin network never sees
twin_steps: 200
net:
  _target_: qtorch.tasks.born.network.BinaryNetwork
  input_shape: ${facts.input_shape}
  n_outputs: ${facts.n_outputs}
  channels: 0 # of a convolution in front
  hidden: [128]
  weights: born # or markov, bernoulli, straight_through, real
  jitter: 1.0 # spread of the first angles or logits
  block_size: ${circuit.n_wires}
  circuit: ${circuit}
