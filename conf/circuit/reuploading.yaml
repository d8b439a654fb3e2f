_target_: qtorch.circuits.Reuploading
n_wires: 6
n_features: 12
depth: 2
topology: ring
