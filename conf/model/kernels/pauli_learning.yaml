_target_: qtorch.studies.kernels.pauli_learning.PauliLearning
max_qubits: 8
repeats: 3
seed: ${seed}
reference: null # trivial scores only the guess that every expectation is 0
