_target_: qtorch.studies.kernels.single_particle.SingleParticle
n_sites: 8
depth: 20
n_test: 200
seed: ${seed}
reference: null # trivial or best scores only that predictor
