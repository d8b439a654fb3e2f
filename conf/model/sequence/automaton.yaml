_target_: qtorch.tasks.sequence.measurement.CountingTask
net:
  _target_: qtorch.baselines.automaton.Automaton
  n_inputs: ${facts.n_inputs}
  n_outcomes: 2
  significance: 1.0e-5 # of the test that tells two states apart
  pseudocount: 0.01
