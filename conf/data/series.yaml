_target_: qtorch.data.Series
path: null # CSV, TSV, Parquet or NPZ
example: el_nino # used without a path; or co2, sunspots
target: null # the column to forecast, or a list of them
time: null # a column, or a list such as [date, hour]; false takes the rows in the file's order
series: null # the column that tells several series apart
covariates: [] # further columns whose past the model sees
window: 24 # the steps that a model sees
horizon: 1 # the steps that it forecasts
season: null # the steps in a cycle; by default from the calendar or the autocorrelation
trend: null # whether levels move; by default judged on the training part
regular: true # false takes the rows as equally spaced, whatever their times
time_format: null # such as "%d/%m/%Y"; asked for if day and month are ambiguous
categorical: [] # covariates whose numbers are labels
missing: [] # further values that mark a gap, such as [-200]
decimal: null # "." or ","; by default read off the numbers
keep_case: null # whether labels such as CO and Co differ; asked for only if both are common
encoding: utf-8-sig
val_fraction: 0.15
test_fraction: 0.2
batch_size: 64
seed: ${seed}
