_target_: qtorch.circuits.tq_reuploading.TorchQuantumReuploading
n_wires: 6
depth: 2
topology: ring
