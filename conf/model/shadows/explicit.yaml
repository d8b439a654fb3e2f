defaults: [shadows/components@_here_, _self_]

_target_: qtorch.studies.shadows.surrogate.SurrogateTask
lr: 0.1
weight_decay: 0.0
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
sampled: [31, 101, 301, 1001, 3001]
grid: true # false for a circuit whose grid is past the limit
grover_wires: [2, 4, 6, 8, 10]
quick: ${trainer.fast_dev_run}
net:
  body:
    _target_: qtorch.studies.shadows.surrogate.CircuitWithHead
    circuit: ${circuit}
    n_wires: ${circuit.n_wires}
    n_outputs: ${facts.n_outputs}
