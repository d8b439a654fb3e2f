# The training rows themselves, for the task FreshSample, which model._target_ must name.
net:
  _target_: qtorch.tasks.generative.fresh_sample.TrainingRows
  n_wires: ${facts.n_wires}
