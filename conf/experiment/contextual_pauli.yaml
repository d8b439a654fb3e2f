# @package _global_
defaults:
  - override /data: pauli_square
  - override /circuit: torchquantum_cell
  - override /model: quantum_rnn

description: >-
  Predict and sample the outcomes of Pauli measurements, on the Mermin-Peres square unless a model's
  name gives a number of qubits. All models of one task have the same validation and test data and
  equally many training sequences. On 3 and 4 qubits, each tunes whether those are focused.

objective: val/excess
metric: test/excess

sizes:
  default: {trials: 3, epochs: 4, doublings: 1}
  full: {trials: 16, epochs: 32, doublings: 4}

trainer:
  max_epochs: ${sizes.${budget.name}.epochs}
  gradient_clip_val: 1.0

comparison:
  trials: ${sizes.${budget.name}.trials}
  doublings: ${sizes.${budget.name}.doublings}
  trial_overrides: [+trainer.limit_train_batches=0.5]
  space:
    model.lr: {log: [0.02, 0.125]}
  columns: [test/nll, test/valid, long/excess, long/valid, memory]
  plots:
    - {x: memory, y: square/excess, log_x: true}
    - {x: memory, y: square/valid, log_x: true}
    - {x: memory, y: 3 qubits/excess, log_x: true}
    - {x: memory, y: 3 qubits/valid, log_x: true}
    - {x: memory, y: 4 qubits/excess, log_x: true}
    - {x: memory, y: 4 qubits/valid, log_x: true}
  models:
    quantum:
      family: quantum
      overrides: [model=quantum_rnn]
    TorchQuantum circuit:
      family: TorchQuantum circuit
      overrides: [model=quantum_rnn_circuit]
    automaton:
      family: automaton
      baseline: true
      overrides: [model=sequence/automaton]
      space: &automaton_space
        model.lr: null
        model.net.significance: {log: [1.0e-8, 1.0e-2], limits: [null, 0.1]}
        model.net.pseudocount: {log: [1.0e-3, 0.1]}
    second-order equal memory:
      <<: &second_order {family: second-order RNN, baseline: true, space: &second_order_space {model.lr: {log: [0.02, 0.2]}}}
      overrides: [model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=memory]
    second-order 10:
      <<: *second_order
      overrides: [model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=10]
    second-order 16:
      <<: *second_order
      overrides: [model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=16]
    enhanced HMM 2:
      family: enhanced HMM
      overrides: [model=enhanced_hmm, model.net.n_states=2]
    HMM equal memory:
      <<: &hmm {family: HMM, baseline: true, space: &hmm_space {model.lr: {log: [0.1, 1.0]}}}
      overrides: [model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=memory]
    HMM 32:
      <<: *hmm
      overrides: [model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=32]
    HMM 64:
      <<: *hmm
      overrides: [model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=64]
    LSTM equal memory:
      <<: &lstm {family: LSTM, baseline: true}
      overrides: [model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=memory]
    LSTM 16:
      <<: *lstm
      overrides: [model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=16]
    LSTM 64:
      <<: *lstm
      overrides: [model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=64]
    GRU equal memory:
      <<: &gru {family: GRU, baseline: true}
      overrides: [model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=memory]
    GRU equal parameters:
      <<: *gru
      overrides: [model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=parameters]
    GRU 32:
      <<: *gru
      overrides: [model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=32]
    orthogonal equal memory:
      <<: &orthogonal {family: orthogonal, baseline: true, space: &orthogonal_space {model.lr: {log: [0.005, 0.05]}}}
      overrides: [model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=memory]
    orthogonal 32:
      <<: *orthogonal
      overrides: [model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=32]
    Transformer 24:
      <<: &transformer {family: Transformer, baseline: true, space: &transformer_space {model.lr: {log: [0.005, 0.05]}}}
      overrides: [model=sequence/outcome_baseline, model.net.kind=transformer, model.net.width=24]
    fermionic 4:
      family: fermionic
      overrides: [model=sequence/fermion_cell]
    fermionic 4 without back-action:
      family: fermionic ablation
      baseline: true
      overrides: [model=sequence/fermion_cell, model.net.back_action=false]
      space: {model.lr: {log: [0.005, 0.05]}}
    frequencies:
      reference: trivial
      overrides: [model=sequence/outcome_reference, model.kind=frequencies]
    true law:
      reference: best
      overrides: [model=sequence/outcome_reference, model.kind=exact]
    # Focus helps the quantum cell and hurts most rivals. Of an odd number of trials, the first
    # value gets the greater share.
    quantum, 3 qubits:
      family: quantum
      overrides: [data=pauli_3, model=quantum_rnn]
      space: {data.focus: {values: [0.75, 0.0]}}
    enhanced HMM 2, 3 qubits:
      family: enhanced HMM
      overrides: [data=pauli_3, model=enhanced_hmm, model.net.n_states=2]
      space: {data.focus: &focus_3 {values: [0.0, 0.75]}}
    HMM 32, 3 qubits:
      <<: *hmm
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=32]
      space: {<<: *hmm_space, data.focus: *focus_3}
    LSTM equal parameters, 3 qubits:
      <<: *lstm
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=parameters]
      space: {data.focus: *focus_3}
    GRU equal memory, 3 qubits:
      <<: *gru
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=memory]
      space: {data.focus: *focus_3}
    orthogonal equal memory, 3 qubits:
      <<: *orthogonal
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=memory]
      space: {<<: *orthogonal_space, data.focus: *focus_3}
    Transformer equal parameters, 3 qubits:
      <<: *transformer
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=transformer, model.net.width=parameters]
      space: {<<: *transformer_space, data.focus: *focus_3}
    automaton, 3 qubits:
      family: automaton
      baseline: true
      overrides: [data=pauli_3, model=sequence/automaton]
      space: {<<: *automaton_space, data.focus: *focus_3}
    second-order equal memory, 3 qubits:
      <<: *second_order
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=memory]
      space: {<<: *second_order_space, data.focus: *focus_3}
    second-order 32, 3 qubits:
      <<: *second_order
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=32]
      space: {<<: *second_order_space, data.focus: *focus_3}
    frequencies, 3 qubits:
      reference: trivial
      overrides: [data=pauli_3, model=sequence/outcome_reference, model.kind=frequencies]
    true law, 3 qubits:
      reference: best
      overrides: [data=pauli_3, model=sequence/outcome_reference, model.kind=exact]
    HMM 128:
      <<: *hmm
      budget: full
      overrides: [model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=128]
    LSTM 128:
      <<: *lstm
      budget: full
      overrides: [model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=128]
    GRU 128:
      <<: *gru
      budget: full
      overrides: [model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=128]
    orthogonal 128:
      <<: *orthogonal
      budget: full
      overrides: [model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=128]
    Transformer 128:
      <<: *transformer
      budget: full
      overrides: [model=sequence/outcome_baseline, model.net.kind=transformer, model.net.width=128]
    quantum, 4 qubits:
      family: quantum
      budget: full
      overrides: [data=pauli_4, model=quantum_rnn]
      space: {data.focus: {values: [0.9, 0.0]}}
    enhanced HMM 2, 4 qubits:
      family: enhanced HMM
      budget: full
      overrides: [data=pauli_4, model=enhanced_hmm, model.net.n_states=2]
      space: {data.focus: &focus_4 {values: [0.0, 0.9]}}
    HMM 128, 3 qubits:
      <<: *hmm
      budget: full
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=128]
      space: {<<: *hmm_space, data.focus: *focus_3}
    HMM equal memory, 4 qubits:
      <<: *hmm
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=memory]
      space: {<<: *hmm_space, data.focus: *focus_4}
    HMM 128, 4 qubits:
      <<: *hmm
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=hmm, model.net.width=128]
      space: {<<: *hmm_space, data.focus: *focus_4}
    LSTM 128, 3 qubits:
      <<: *lstm
      budget: full
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=128]
      space: {data.focus: *focus_3}
    LSTM equal memory, 4 qubits:
      <<: *lstm
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=memory]
      space: {data.focus: *focus_4}
    LSTM 128, 4 qubits:
      <<: *lstm
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=lstm, model.net.width=128]
      space: {data.focus: *focus_4}
    GRU 128, 3 qubits:
      <<: *gru
      budget: full
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=128]
      space: {data.focus: *focus_3}
    GRU equal memory, 4 qubits:
      <<: *gru
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=memory]
      space: {data.focus: *focus_4}
    GRU 128, 4 qubits:
      <<: *gru
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=gru, model.net.width=128]
      space: {data.focus: *focus_4}
    orthogonal 128, 3 qubits:
      <<: *orthogonal
      budget: full
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=128]
      space: {<<: *orthogonal_space, data.focus: *focus_3}
    orthogonal equal memory, 4 qubits:
      <<: *orthogonal
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=memory]
      space: {<<: *orthogonal_space, data.focus: *focus_4}
    orthogonal 128, 4 qubits:
      <<: *orthogonal
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=orthogonal, model.net.width=128]
      space: {<<: *orthogonal_space, data.focus: *focus_4}
    Transformer 128, 3 qubits:
      <<: *transformer
      budget: full
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=transformer, model.net.width=128]
      space: {<<: *transformer_space, data.focus: *focus_3}
    Transformer equal parameters, 4 qubits:
      <<: *transformer
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=transformer, model.net.width=parameters]
      space: {<<: *transformer_space, data.focus: *focus_4}
    Transformer 128, 4 qubits:
      <<: *transformer
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=transformer, model.net.width=128]
      space: {<<: *transformer_space, data.focus: *focus_4}
    second-order 64, 3 qubits:
      <<: *second_order
      budget: full
      overrides: [data=pauli_3, model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=64]
      space: {<<: *second_order_space, data.focus: *focus_3}
    automaton, 4 qubits:
      family: automaton
      baseline: true
      budget: full
      overrides: [data=pauli_4, model=sequence/automaton]
      space: {<<: *automaton_space, data.focus: *focus_4}
    second-order equal memory, 4 qubits:
      <<: *second_order
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_baseline, model.net.kind=second_order, model.net.width=memory]
      space: {<<: *second_order_space, data.focus: *focus_4}
    fermionic 6, 3 qubits:
      family: fermionic
      budget: full
      overrides: [data=pauli_3, model=sequence/fermion_cell, model.net.n_modes=6]
      space: {data.focus: *focus_3}
    fermionic 6 without back-action, 3 qubits:
      family: fermionic ablation
      baseline: true
      budget: full
      overrides: [data=pauli_3, model=sequence/fermion_cell, model.net.n_modes=6, model.net.back_action=false]
      space: {model.lr: {log: [0.005, 0.05]}, data.focus: *focus_3}
    frequencies, 4 qubits:
      reference: trivial
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_reference, model.kind=frequencies]
    true law, 4 qubits:
      reference: best
      budget: full
      overrides: [data=pauli_4, model=sequence/outcome_reference, model.kind=exact]
  pairs: # those whose models are absent are skipped
    - ["quantum", "TorchQuantum circuit"]
    - ["quantum", "enhanced HMM 2"]
    - ["quantum", "HMM equal memory"]
    - ["quantum", "HMM 32"]
    - ["quantum", "HMM 64"]
    - ["quantum", "LSTM equal memory"]
    - ["quantum", "LSTM 16"]
    - ["quantum", "LSTM 64"]
    - ["quantum", "GRU equal memory"]
    - ["quantum", "GRU equal parameters"]
    - ["quantum", "GRU 32"]
    - ["quantum", "orthogonal equal memory"]
    - ["quantum", "orthogonal 32"]
    - ["quantum", "Transformer 24"]
    - ["quantum, 3 qubits", "enhanced HMM 2, 3 qubits"]
    - ["quantum, 3 qubits", "HMM 32, 3 qubits"]
    - ["quantum, 3 qubits", "LSTM equal parameters, 3 qubits"]
    - ["quantum, 3 qubits", "GRU equal memory, 3 qubits"]
    - ["quantum, 3 qubits", "orthogonal equal memory, 3 qubits"]
    - ["quantum, 3 qubits", "Transformer equal parameters, 3 qubits"]
    - ["quantum, 4 qubits", "enhanced HMM 2, 4 qubits"]
    - ["quantum, 3 qubits", "HMM 128, 3 qubits"]
    - ["quantum, 4 qubits", "HMM equal memory, 4 qubits"]
    - ["quantum, 4 qubits", "HMM 128, 4 qubits"]
    - ["quantum, 3 qubits", "LSTM 128, 3 qubits"]
    - ["quantum, 4 qubits", "LSTM equal memory, 4 qubits"]
    - ["quantum, 4 qubits", "LSTM 128, 4 qubits"]
    - ["quantum, 3 qubits", "GRU 128, 3 qubits"]
    - ["quantum, 4 qubits", "GRU equal memory, 4 qubits"]
    - ["quantum, 4 qubits", "GRU 128, 4 qubits"]
    - ["quantum, 3 qubits", "orthogonal 128, 3 qubits"]
    - ["quantum, 4 qubits", "orthogonal equal memory, 4 qubits"]
    - ["quantum, 4 qubits", "orthogonal 128, 4 qubits"]
    - ["quantum, 3 qubits", "Transformer 128, 3 qubits"]
    - ["quantum, 4 qubits", "Transformer equal parameters, 4 qubits"]
    - ["quantum, 4 qubits", "Transformer 128, 4 qubits"]
    - ["quantum", "HMM 128"]
    - ["quantum", "LSTM 128"]
    - ["quantum", "GRU 128"]
    - ["quantum", "orthogonal 128"]
    - ["quantum", "Transformer 128"]
    - ["quantum", "automaton"]
    - ["quantum", "second-order equal memory"]
    - ["quantum", "second-order 10"]
    - ["quantum", "second-order 16"]
    - ["quantum, 3 qubits", "automaton, 3 qubits"]
    - ["quantum, 3 qubits", "second-order equal memory, 3 qubits"]
    - ["quantum, 3 qubits", "second-order 32, 3 qubits"]
    - ["quantum, 3 qubits", "second-order 64, 3 qubits"]
    - ["quantum, 4 qubits", "automaton, 4 qubits"]
    - ["quantum, 4 qubits", "second-order equal memory, 4 qubits"]
    - ["fermionic 4", "fermionic 4 without back-action"]
    - ["fermionic 4", "LSTM 64"]
    - ["fermionic 6, 3 qubits", "fermionic 6 without back-action, 3 qubits"]
    - ["fermionic 6, 3 qubits", "LSTM 128, 3 qubits"]
