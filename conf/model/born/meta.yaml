_target_: qtorch.tasks.born.meta.MetaLearning
algorithm: first_order # or maml, reptile, joint, per_task
outer: prediction # or free_energy
inner_steps: 5
inner_lr: 0.15
lr: 0.08
keep_history: true
net:
  _target_: qtorch.born.Hypernetwork
  posterior: ${posteriors.${posterior}}
  prior: ${posteriors.${prior}}
  network:
    _target_: qtorch.studies.born.sine_curves.TanhBasis
    size: ${circuit.n_wires}
  sigma: 0.3
  kl_weight: 3.0
  gradient: auto
