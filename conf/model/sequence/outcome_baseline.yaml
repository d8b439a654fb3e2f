_target_: qtorch.tasks.sequence.measurement.MeasurementTask
lr: 0.03
net:
  _target_: qtorch.studies.sequence.outcomes.OutcomeBaseline
  kind: lstm # or gru, orthogonal, second_order, transformer, hmm
  width: memory # a number, or memory or parameters: just enough to have as much as `match`
  n_inputs: ${facts.n_inputs}
  n_outcomes: 2
  window: ${data.length}
  match:
    _target_: qtorch.sequence.QuantumRNN
    input_size: ${facts.n_inputs}
    n_wires: ${facts.n_qubits}
    mode: measure
