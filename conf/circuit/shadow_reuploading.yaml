_target_: qtorch.circuits.Reuploading
n_wires: 6
depth: 2
topology: ring
