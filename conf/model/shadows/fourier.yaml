defaults: [shadows/components@_here_, _self_]

_target_: qtorch.studies.shadows.least_squares.DirectFourier
n_outputs: ${facts.n_outputs}
circuit: ${circuit}
n_wires: ${circuit.n_wires}
ridge: 1.0e-4
decay: 1.0
n_frequencies: null # all of them
