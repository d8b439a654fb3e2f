_target_: qtorch.tasks.Fitted
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
net:
  _target_: qtorch.baselines.BoostedTrees
  n_outputs: ${facts.n_outputs}
  depth: 3
  shrinkage: 0.1
  max_trees: 2000 # for each output; fewer once the validation loss stops improving
