# @package _global_
defaults:
  - override /data: sentence_pairs
  - override /circuit: none
  - override /model: translator

description: >-
  Translation by an encoder-decoder of contextual cells, against its Gaussian ablation and
  classical networks with the same width, embeddings and head.

objective: val/nll
metric: test/nll

sizes:
  default: {max_words: 4, n_words: 2000, epochs: 5, trial_epochs: 2, doublings: 0}
  full: {max_words: null, n_words: 5000, epochs: 80, trial_epochs: 10, doublings: 4}

data:
  max_words: ${sizes.${budget.name}.max_words}
  n_words: ${sizes.${budget.name}.n_words}
  batch_size: 128

trainer:
  max_epochs: ${sizes.${budget.name}.epochs}
  gradient_clip_val: 1.0

comparison:
  doublings: ${sizes.${budget.name}.doublings}
  trial_overrides: ["trainer.max_epochs=${sizes.${budget.name}.trial_epochs}"]
  space:
    model.lr: {log: [1.0e-2, 1.0e-1]}
  columns: [test/bleu, test/chrf, memory]
  models:
    contextual: {overrides: [model.net.kind=contextual]}
    Gaussian: {overrides: [model.net.kind=gaussian], baseline: true}
    LSTM: {overrides: [model.net.kind=lstm], baseline: true}
    GRU: {overrides: [model.net.kind=gru], baseline: true}
    orthogonal: {overrides: [model.net.kind=orthogonal], baseline: true}
    Transformer: {overrides: [model.net.kind=transformer], baseline: true}
    contextual 10:
      family: contextual
      budget: full
      overrides: [model.net.kind=contextual, model.net.width=10]
    Gaussian 10:
      family: Gaussian
      baseline: true
      budget: full
      overrides: [model.net.kind=gaussian, model.net.width=10]
    LSTM 10:
      family: LSTM
      baseline: true
      budget: full
      overrides: [model.net.kind=lstm, model.net.width=10]
    GRU 10:
      family: GRU
      baseline: true
      budget: full
      overrides: [model.net.kind=gru, model.net.width=10]
    orthogonal 10:
      family: orthogonal
      baseline: true
      budget: full
      overrides: [model.net.kind=orthogonal, model.net.width=10]
    Transformer 10:
      family: Transformer
      baseline: true
      budget: full
      overrides: [model.net.kind=transformer, model.net.width=10]
    contextual 18:
      family: contextual
      budget: full
      overrides: [model.net.kind=contextual, model.net.width=18]
    Gaussian 18:
      family: Gaussian
      baseline: true
      budget: full
      overrides: [model.net.kind=gaussian, model.net.width=18]
    LSTM 18:
      family: LSTM
      baseline: true
      budget: full
      overrides: [model.net.kind=lstm, model.net.width=18]
    GRU 18:
      family: GRU
      baseline: true
      budget: full
      overrides: [model.net.kind=gru, model.net.width=18]
    orthogonal 18:
      family: orthogonal
      baseline: true
      budget: full
      overrides: [model.net.kind=orthogonal, model.net.width=18]
    Transformer 18:
      family: Transformer
      baseline: true
      budget: full
      overrides: [model.net.kind=transformer, model.net.width=18]
    word frequencies: {overrides: [model=word_frequencies], reference: trivial}
  pairs: # those whose models are absent are skipped
    - [contextual 10, Gaussian 10]
    - [contextual 10, LSTM 10]
    - [contextual 10, GRU 10]
    - [contextual 10, orthogonal 10]
    - [contextual 10, Transformer 10]
    - [contextual 18, Gaussian 18]
    - [contextual 18, LSTM 18]
    - [contextual 18, GRU 18]
    - [contextual 18, orthogonal 18]
    - [contextual 18, Transformer 18]
    - [contextual, Gaussian]
    - [contextual, LSTM]
    - [contextual, GRU]
    - [contextual, orthogonal]
    - [contextual, Transformer]
