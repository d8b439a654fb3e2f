_target_: qtorch.tasks.sequence.graph.GraphTask
lr: 0.01
net:
  _target_: qtorch.studies.sequence.graph_rivals.GraphNetwork
  kind: lstm # or gru, orthogonal, transformer
  n_sites: ${facts.n_sites}
  width: 64
