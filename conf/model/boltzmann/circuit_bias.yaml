_target_: qtorch.studies.boltzmann.circuit_bias.CircuitBias
sizes: [2, 4, 6, 8]
repeats: 3
solver: {} # arguments of CircuitSolver, as in +model.solver.steps=2000
