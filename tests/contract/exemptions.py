"""Promises that a layer cannot keep: (pattern of case names, check) -> reason."""

ROW_NOISE = "each row of a batch gets its own noise; born-moments checks the rest of the call"
EXEMPTIONS = {
    ("layer-*-torchquantum", "double_precision"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "gradcheck"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "second_derivatives"): "TorchQuantum is always complex64",
    ("boltzmann-*-expectations", "wrong_width"): "it takes no input",
    ("boltzmann-*-log_prob", "wrong_width"): "x is not the bits; tests/boltzmann checks those",
    ("boltzmann-lanczos-*", "second_derivatives"): "Lanczos differentiates log_prob once only",
    ("boltzmann-lanczos-*", "function_transforms"): "Lanczos stops when its values say so",
    ("born-random-*", "threads"): "threads take their turns at torch's generator in any order",
    ("born-random-linear", "batch_shapes"): ROW_NOISE,
    ("born-random-linear", "function_transforms"): ROW_NOISE,
    ("born-random-linear", "ddp"): ROW_NOISE,
    ("sequence-enhanced-hmm", "wrong_width"): "sequences may have any length",
}
