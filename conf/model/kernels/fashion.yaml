_target_: qtorch.studies.kernels.fashion.FashionStudy
widths: ${sizes.${budget.name}.widths}
embeddings: [E1, E2, E3]
scale: 0.3
folds: 4
grid: ${budget.name}
seed: ${seed}
