_target_: qtorch.studies.shadows.cube_root.BoostedTrees
learning_rate: 0.1
max_leaf_nodes: 31
seed: ${seed}
