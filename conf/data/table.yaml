_target_: qtorch.data.Table
path: ??? # CSV, TSV, Parquet or NPZ
target: ??? # the column to predict, or several as [a, b]
group: null # a column, such as a patient, whose rows stay in one split
task: auto # or classification, regression
drop: [] # columns to leave out
keep: null # columns to use although they look like identifiers
categorical: null # columns whose cells are labels as written, even numbers and NA
missing: null # further values that mark a gap, such as [-200]
header: null # false names the columns 0, 1, ...; true accepts a header that looks like data
decimal: null # "." or ","; by default read off the numbers
keep_case: null # whether labels such as CO and Co differ; asked for only if both are common
encoding: utf-8-sig
val_fraction: 0.15
test_fraction: 0.2
split_seed: 0 # the same for all runs, so that tuning never sees a test row
batch_size: 64
seed: ${seed}
