_target_: qtorch.data.sequences.symbols.SymbolSequences
name: spect # or promoters, biofam
val_fraction: 0.2
test_fraction: 0.25
split_seed: 0
batch_size: 64
seed: ${seed}
