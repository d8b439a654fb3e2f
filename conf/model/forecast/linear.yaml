_target_: qtorch.tasks.RidgeForecast
window: ${facts.window}
n_features: ${facts.n_features}
n_outputs: ${facts.n_outputs}
