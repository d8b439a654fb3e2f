defaults: [shadows/components@_here_, _self_]

_target_: qtorch.tasks.shadows.components.ComponentTask
lr: 0.03
weight_decay: 0.01
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
snapshots: ${snapshots}
net:
  body:
    _target_: qtorch.baselines.Perceptron
    input_shape: ["${features.count}"]
    n_outputs: ${facts.n_outputs}
    hidden: 64
