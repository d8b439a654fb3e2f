_target_: qtorch.data.LabelledSequences
path: null # CSV, TSV, Parquet, NPZ or .ts; by default UCI's E. coli promoters
target: null # the column of classes; a place such as 0 if there is no header
sequence: null # the column that holds the sequences, or a list of channels
layout: null # cells, wide or long; like the next three, by default read off the file
tokens: null # numbers, letters or words
id: null # in long format, the column that tells the sequences apart
time: null # in long format, the column that orders the steps; false keeps the file's order
group: null # a column, such as a patient, whose sequences stay in one split
max_length: null # keep only so many steps from the start of each sequence
drop: [] # columns to leave out
missing: [] # further values that mark a gap or padding, such as [-999]
header: null
separator: null # between columns, such as tab
decimal: null # "." or ","; by default read off the numbers
time_format: null # such as "%d/%m/%Y"; asked for if day and month are ambiguous
keep_case: null # whether symbols and labels such as C and c differ
encoding: utf-8-sig
val_fraction: 0.15
test_fraction: 0.2
split_seed: 0 # the same for all runs, so that tuning never sees a test sequence
batch_size: 32
seed: ${seed}
