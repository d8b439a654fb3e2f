_target_: qtorch.born.HardwareEfficientAnsatz
n_wires: 4
depth: 1
