_target_: qtorch.tasks.sequence.measurement.MeasurementTask
lr: 0.05
net:
  _target_: qtorch.sequence.QuantumRNN
  input_size: ${facts.n_inputs}
  n_wires: ${facts.n_qubits}
  batch_first: true
  mode: measure
  cell: projective # or ancilla, mixed
  circuit: null # a free unitary; model=quantum_rnn_circuit takes one from `circuit`
