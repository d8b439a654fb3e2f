_target_: qtorch.sequence.tq_cell.TorchQuantumCell
n_wires: ${facts.n_qubits} # add the ancillas for other cells than the projective one
depth: 3
