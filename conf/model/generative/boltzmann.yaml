net:
  _target_: qtorch.tasks.generative.machines.BoltzmannModel
  n_wires: ${facts.n_wires}
  terms: [fully_connected]
  l2: 1.0e-4
  max_steps: 100
