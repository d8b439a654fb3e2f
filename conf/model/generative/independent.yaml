net:
  _target_: qtorch.baselines.generative.IndependentBits
  n_wires: ${facts.n_wires}
  pseudocount: 0.5
