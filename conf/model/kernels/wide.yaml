_target_: qtorch.studies.kernels.wide.WideStudy
circuit: ${circuit}
max_weight: null # exact; a deeper circuit needs a cutoff, such as 6
scales: [0.3, 1.0, 3.0]
decays: [0.0, 0.5]
folds: 4
grid: ${budget.name}
seed: ${seed}
