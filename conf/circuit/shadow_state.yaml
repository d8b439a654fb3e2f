_target_: qtorch.circuits.HardwareEfficient
n_wires: 8
depth: 12
topology: chain
entangler: cnot
