_target_: qtorch.studies.sequence.scaling.PauliScaling
tolerance: 0.1 # a match keeps at most this share of the excess NLL that no memory has
length: 12
n_test: 1024
lr: {quantum: 0.02, hmm: 0.3, second_order: 0.04, lstm: 0.015}
stages: # experiment=contextual_scaling has one for each of 1 to 4 qubits
  - {n_qubits: 1, steps: 768, batch_size: 128, sizes: {quantum: [1], automaton: [6]}}
