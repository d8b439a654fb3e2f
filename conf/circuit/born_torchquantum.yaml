_target_: qtorch.born.tq_ansatz.TorchQuantumAnsatz
n_wires: 4
depth: 1
