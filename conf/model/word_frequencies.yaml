_target_: qtorch.tasks.sequence.word_frequencies.WordFrequencies
n_target: ${facts.n_target}
max_length: ${facts.max_length}
