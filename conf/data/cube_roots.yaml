_target_: qtorch.data.cube_roots.CubeRoots
n_bits: 16
n_train: 4096
n_held_out: 2048 # for validation, and as many for the test
reveal_roots: false
task_seed: 0 # draws the modulus, the secret and the samples
batch_size: 256
seed: ${seed}
