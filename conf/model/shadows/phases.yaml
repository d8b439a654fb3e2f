_target_: qtorch.tasks.shadows.phases.RecordClassification
gammas: [0.1, 0.25, 0.5, 1, 2, 4, 8] # of the shadow kernel
reaches: [0, 1, 2, 4, 8, 16, 64] # how far apart the two wires of a rival's strings may be
bandwidths: [0.01, 0.03, 0.1, 0.3, 1, 3, 10] # of the shadow and RBF kernels alike
seed: ${seed}
reference: null # trivial scores only the constant guess
