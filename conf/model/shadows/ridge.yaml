defaults: [shadows/components@_here_, _self_]

_target_: qtorch.studies.shadows.least_squares.RidgeStudy
n_outputs: ${facts.n_outputs}
ridge: 1.0e-3
snapshots: ${snapshots}
