defaults: [shadows/components@_here_, _self_]

_target_: qtorch.tasks.shadows.flipped.FlippedTask
lr: 0.1
weight_decay: 0.0
l1: 1.0e-4
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
snapshots: ${snapshots}
n_records: 200
confidence: 0.95
quick: ${trainer.fast_dev_run}
net:
  body:
    _target_: qtorch.shadows.FlippedLayer
    circuit: ${circuit}
    n_wires: ${circuit.n_wires}
    in_features: ${features.count}
    out_features: ${facts.n_outputs}
