# @package _global_
defaults:
  - override /data: labelled_sequences
  - override /circuit: series_cell
  - override /model: classes/quantum

description: >-
  The class of a whole sequence, by quantum recurrent models and a quantum reservoir. Their rivals
  are neural networks, an echo state network, and logistic regression on a bag of n-grams (for
  symbols) or on random convolutions (for numbers).

patience: 20 # epochs without a lower validation loss, after which training ends

trainer:
  max_epochs: 300
  gradient_clip_val: 1.0
  callbacks:
    - _target_: lightning.pytorch.callbacks.EarlyStopping
      monitor: val/loss
      patience: ${patience}
      min_delta: 1.0e-3
      check_finite: false

simple: # the strong simple rival for each kind of data
  symbols:
    overrides: [model=classes/ngrams]
    baseline: true
    space: {model.net.encoder.longest: {values: [2, 3, 4, 6]}}
  numbers:
    overrides: [model=classes/convolutions]
    baseline: true
    space: {model.net.encoder.taps: {values: [3, 5, 7, 9]}}

comparison:
  columns: [test/nll, test/f1, test/auroc]
  models:
    quantum RNN:
      space:
        model.lr: &lr {log: [5.0e-3, 1.0e-1]}
        model.net.encoder.width: {values: [2, 3]}
    circuit RNN:
      overrides: [model=classes/circuit]
      space:
        model.lr: *lr
        circuit.n_wires: {values: [3, 4]}
    contextual RNN:
      overrides: [model=classes/contextual]
      space:
        model.lr: *lr
        model.net.encoder.width: {values: [4, 8]}
    quantum reservoir:
      overrides: [model=classes/quantum_reservoir]
      space:
        model.net.encoder.input_scale: &input_scale {log: [0.1, 2.0]}
        model.net.encoder.coupling: {log: [0.2, 1.0]}
    n-grams or convolutions: ${simple.${oc.select:facts.kind,symbols}}
    echo state network:
      overrides: [model=classes/echo_state]
      baseline: true
      space:
        model.net.encoder.input_scale: *input_scale
        model.net.encoder.radius: {linear: [0.5, 1.1]}
    LSTM:
      overrides: [model=classes/lstm]
      baseline: true
      space: &gated
        model.lr: *lr
        model.net.encoder.width: {values: [8, 32]}
    GRU: {overrides: [model=classes/gru], baseline: true, space: *gated}
    Transformer:
      overrides: [model=classes/transformer]
      baseline: true
      space:
        model.lr: {log: [1.0e-3, 2.0e-2]}
        model.net.encoder.width: {values: [8, 32]}
    constant: {overrides: [model=trivial], reference: trivial}
