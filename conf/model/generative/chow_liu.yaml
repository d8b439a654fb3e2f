net:
  _target_: qtorch.baselines.generative.ChowLiuTree
  n_wires: ${facts.n_wires}
  pseudocount: 0.5
