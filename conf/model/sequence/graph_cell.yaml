_target_: qtorch.tasks.sequence.graph.GraphTask
lr: 0.1
net:
  _target_: qtorch.sequence.graph_cell.GraphCell
  n_sites: ${facts.n_sites}
