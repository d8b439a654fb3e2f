_target_: qtorch.studies.sequence.graph_rivals.ReferenceStudy
kind: quantum # the exact solution; or sketch, frequencies
n_probes: 16 # of a sketch
seed: ${seed}
