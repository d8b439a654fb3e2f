# @package _global_
defaults:
  - override /data: series
  - override /circuit: series_cell
  - override /model: forecast/quantum

description: >-
  Forecasts of a time series by quantum recurrent models and a quantum reservoir, against naive,
  linear and neural rivals. Validation follows training in time, and the test part comes last.

minimise: [mase]

trainer:
  max_epochs: 200 # model.patience usually ends training sooner
  limit_train_batches: 500 # in an epoch, drawn anew each time from a long series
  gradient_clip_val: 1.0

comparison:
  columns: [test/mae, test/mase]
  models:
    quantum RNN:
      space:
        model.lr: &lr {log: [5.0e-3, 1.0e-1]}
        model.encoder.width: {values: [2, 3]}
    circuit RNN:
      overrides: [model=forecast/circuit]
      space:
        model.lr: *lr
        circuit.n_wires: {values: [3, 4]}
    contextual RNN:
      overrides: [model=forecast/contextual]
      space:
        model.lr: *lr
        model.encoder.width: {values: [4, 8]}
    quantum reservoir:
      overrides: [model=forecast/quantum_reservoir]
      space:
        model.encoder.input_scale: &input_scale {log: [0.02, 0.3]}
        model.encoder.coupling: {log: [0.3, 1.0]}
    last value: {overrides: [model=forecast/last_value], baseline: true, reference: trivial}
    seasonal last value: {overrides: [model=forecast/seasonal], baseline: true}
    linear autoregression: {overrides: [model=forecast/linear], baseline: true}
    echo state network:
      overrides: [model=forecast/echo_state]
      baseline: true
      space:
        model.encoder.input_scale: *input_scale
        model.encoder.radius: {linear: [0.7, 1.15]}
    LSTM:
      overrides: [model=forecast/lstm]
      baseline: true
      space: &gated
        model.lr: *lr
        model.encoder.width: {values: [8, 32]}
    GRU: {overrides: [model=forecast/gru], baseline: true, space: *gated}
    Transformer:
      overrides: [model=forecast/transformer]
      baseline: true
      space:
        model.lr: {log: [1.0e-3, 2.0e-2]}
        model.encoder.width: {values: [8, 32]}
