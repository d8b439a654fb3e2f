_target_: qtorch.data.sequences.pairs.SentencePairs
path: null # lines of "source<tab>target"; by default Tatoeba, Spanish to English
reverse: false
max_words: null # keep to Tatoeba's pairs with at most so many words a side
n_words: 5000 # in each vocabulary
val_fraction: 0.1
test_fraction: 0.1
split_seed: 0
batch_size: 64
seed: ${seed}
