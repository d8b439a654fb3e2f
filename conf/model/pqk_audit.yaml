_target_: qtorch.tasks.kernels.audit.Audit
embeddings: [E1, E2, E3]
widths: null # by default 4, 8 and 12, but no more than there are columns
scales: [0.1, 0.3]
folds: 4
max_rows: 1000 # for training, and again for testing
grid: ${budget.name}
seed: ${seed}
reference: null # trivial scores only the constant guess
