_target_: qtorch.studies.boltzmann.spikes.SpikeStudy
n_wires: ${facts.n_wires}
terms: [fully_connected]
classical: null # or independent, pairwise, triples, matched
l2: 1.0e-6
method: lbfgs # or natural, sgd
tolerance: null
max_steps: 1000
likelihood_steps: 0
solver: auto
