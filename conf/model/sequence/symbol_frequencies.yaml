_target_: qtorch.studies.sequence.density.SymbolFrequencies
n_outcomes: ${facts.n_outcomes}
