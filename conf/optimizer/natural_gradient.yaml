_target_: qtorch.NaturalGradient
damping: 0.01
momentum: 0.0
