_target_: qtorch.studies.kernels.discrete_log.DiscreteLog
primes: [1021, 8191, 65521, 1048573]
n_train: 300
n_test: 500
grid: ${budget.name}
seed: ${seed}
reference: null # trivial or best scores only that predictor
