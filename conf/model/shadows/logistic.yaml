defaults: [shadows/components@_here_, _self_]

_target_: qtorch.tasks.shadows.components.ComponentTask
lr: 0.1
weight_decay: 0.01
target_mean: ${facts.target_mean}
target_scale: ${facts.target_scale}
snapshots: ${snapshots}
net:
  body:
    _target_: torch.nn.Linear
    in_features: ${features.count}
    out_features: ${facts.n_outputs}
