_target_: qtorch.data.records.labelled.LabelledRecords
path: null # a table of your own records; null simulates a spin chain
file: file # the table's column of NPZ files, relative to the table
target: label # its column of labels
keep_case: null # whether labels such as CO and Co differ; asked for only if both are common
encoding: utf-8-sig
n_records: 500 # this and the next two are those of the simulated chain
n_wires: 50
n_snapshots: 500
test_fraction: null # 0.3 of a table, and 0.6 of the chain's records
split_seed: 0 # also draws the chain's couplings and outcomes
