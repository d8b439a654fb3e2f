_target_: qtorch.sequence.tq_cell.TorchQuantumCell
n_wires: 4 # the first is the ancilla
depth: 3
