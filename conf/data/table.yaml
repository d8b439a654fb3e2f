_target_: qtorch.data.Table
path: ??? # CSV, TSV, Parquet or NPZ
target: ??? # the column to predict
task: auto # or classification, regression
drop: [] # columns to leave out
decimal: null # "." or ","; by default read off the numbers
keep_case: null # whether labels such as Aa and AA differ; asked for only if both are common
encoding: utf-8-sig
val_fraction: 0.15
test_fraction: 0.2
split_seed: 0 # the same for all runs, so that tuning never sees a test row
batch_size: 64
seed: ${seed}
