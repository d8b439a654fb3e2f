_target_: qtorch.studies.kernels.pauli_learning.PauliLearning
max_qubits: 8
repeats: 3
seed: ${seed}
