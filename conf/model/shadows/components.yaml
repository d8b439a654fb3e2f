# The features that every model of shadow_flipped and shadow_surrogate starts from.
net:
  _target_: qtorch.tasks.shadows.components.OnComponents
  input_shape: ${facts.input_shape}
  n_features: ${features.count}
  scale: ${features.scale}
  whitening: ${features.whitening}
