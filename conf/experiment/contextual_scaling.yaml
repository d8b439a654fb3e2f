# @package _global_
defaults:
  - override /data: none
  - override /circuit: none
  - override /model: sequence/pauli_scaling

description: >-
  The memory that each family needs to match the quantum cell on all Paulis of 1 to 4 qubits. Each
  point is a construction, a proven bound, a trained model that matches, or a failure to train.

objective: val/construction_share
metric: test/construction_share # of the worst construction; the findings are the table and plot
minimise: [construction_share]

# Sizes are qubits, states or units, and an LSTM carries two numbers for each unit. An automaton or
# HMM is not trained where the budget affords no size that reaches its proven bound.
sizes:
  default:
    - n_qubits: 1
      steps: 768
      batch_size: 128
      lr_factors: [3.0, 1.0]
      sizes: {quantum: [1], automaton: [6, 8], hmm: [4, 6, 8], second_order: [2, 3, 4], lstm: [2, 4, 8]}
    - n_qubits: 2
      steps: 3072
      batch_size: 128
      sizes: {quantum: [2], automaton: [54, 60, 128], hmm: [64, 128], second_order: [12, 16, 24], lstm: [64, 128]}
    - n_qubits: 3
      steps: 512
      batch_size: 512
      focus: [0.75, 0.0]
      sizes: {quantum: [3], hmm: [64], second_order: [32], lstm: [64]}
    - n_qubits: 4
      steps: 256
      batch_size: 1024
      focus: [0.9, 0.0]
      sizes: {quantum: [4], second_order: [16], lstm: [32]}
  full:
    - n_qubits: 1
      steps: 4096
      batch_size: 128
      lr_factors: [1.0, 3.0, 0.3]
      sizes: {quantum: [1], automaton: [6, 8], hmm: [4, 5, 6, 8], second_order: [2, 3, 4], lstm: [1, 2, 3, 4, 8]}
    - n_qubits: 2
      steps: 16384
      batch_size: 256
      lr_factors: [1.0, 3.0, 0.3]
      sizes:
        quantum: [2]
        automaton: [48, 54, 60, 128]
        hmm: [16, 32, 64, 128, 256]
        second_order: [6, 8, 12, 16, 24]
        lstm: [16, 32, 64, 128, 256]
    - n_qubits: 3
      steps: 16384
      batch_size: 512
      focus: [0.75, 0.0]
      lr_factors: [1.0, 0.3]
      sizes: {quantum: [3], automaton: [2048], hmm: [64, 256], second_order: [32, 64, 96], lstm: [128, 512]}
    - n_qubits: 4
      steps: 8192
      batch_size: 1024
      focus: [0.9, 0.0]
      lr_factors: [1.0, 0.3]
      sizes: {quantum: [4], hmm: [256], second_order: [64, 256], lstm: [512]}

model:
  stages: ${sizes.${budget.name}}

comparison:
  seeds: 1 # a point reports whether any start matched, which is no mean over seeds
  models:
    all families: {}
