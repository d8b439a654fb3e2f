_target_: qtorch.data.bits.strings.BitStrings
path: null # bit strings or a table of labels: CSV, TSV, Parquet or NPZ
name: digits # without a path; or retina, fashion, bars_and_stripes
side: 3 # of the images of bars and stripes
given: null # columns to condition on
counts: null # a column that says how often each row occurs
drop: null # columns to leave out
categorical: null # columns whose cells are labels as written, however many there are
missing: null # further values that mark a gap
header: null # whether the first line names the columns; by default its cells tell
keep_case: null # whether labels such as CO and Co differ; asked for only if both are common
encoding: utf-8-sig
val_fraction: 0.15
test_fraction: 0.2
split_seed: 0
batch_size: 256
epoch_batches: 50
seed: ${seed}
