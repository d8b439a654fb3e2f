# @package _global_
# Each job's nodes, tasks and GPUs follow from its `trainer`.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    timeout_min: 240
    cpus_per_task: 4
    mem_gb: 16
    max_num_timeout: 3 # a requeued job resumes from its last epoch
