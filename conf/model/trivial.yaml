# Ignores the input, and predicts the class frequencies or the mean of the training targets.
_target_: qtorch.tasks.trivial.Trivial
n_outputs: ${facts.n_outputs}
target_mean: ${oc.select:facts.target_mean,0.0}
target_scale: ${oc.select:facts.target_scale,1.0}
