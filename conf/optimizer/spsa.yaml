_target_: qtorch.SPSA
perturbation: 0.1
samples: 1
