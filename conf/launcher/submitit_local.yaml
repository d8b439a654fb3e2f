# @package _global_
# Runs jobs as submitit would on a cluster, but on this machine.
defaults:
  - override /hydra/launcher: submitit_local
