_target_: qtorch.tasks.sequence.translation.TranslationTask
lr: 0.02
weight_decay: 0.05
net:
  _target_: qtorch.tasks.sequence.translator.Translator
  kind: contextual # or gaussian, lstm, gru, orthogonal, transformer
  width: 26 # or memory, parameters: just enough to have as much as `match`
  n_source: ${facts.n_source}
  n_target: ${facts.n_target}
  max_length: ${facts.max_length}
  match:
    _target_: qtorch.tasks.sequence.translator.Translator
    kind: contextual
    width: 26
    n_source: ${facts.n_source}
    n_target: ${facts.n_target}
    max_length: ${facts.max_length}
