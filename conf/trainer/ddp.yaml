defaults:
  - cpu
  - _self_

accelerator: auto
strategy: ddp
devices: auto
num_nodes: 1
