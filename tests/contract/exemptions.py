"""Promises that a layer cannot keep: (pattern, check) -> reason.

A pattern matches a case's name, or "NAME on DEVICE", where the device is cpu, cuda or other.
"""

ROW_NOISE = "each row of a batch gets its own noise; born-moments checks the rest of the call"
NOT_IMITATED = "the imitation device exists only in eager code, in its own process"
AS_ON_CPU = "the imitation computes on the CPU, where this is checked"
EXEMPTIONS = {
    ("* on other", "compile"): NOT_IMITATED,
    ("* on other", "export"): NOT_IMITATED,
    ("* on other", "another_process"): NOT_IMITATED,
    ("* on other", "ddp"): NOT_IMITATED,
    ("* on other", "data_loader_workers"): NOT_IMITATED,
    ("* on other", "gradcheck"): AS_ON_CPU,
    ("* on other", "second_derivatives"): AS_ON_CPU,
    ("* on other", "function_transforms"): AS_ON_CPU,
    ("* on other", "backward_twice"): AS_ON_CPU,
    ("* on other", "threads"): AS_ON_CPU,
    ("* on other", "no_grad"): AS_ON_CPU,
    ("* on other", "checkpoint"): AS_ON_CPU,
    ("* on other", "no_global_setting_changes"): AS_ON_CPU,
    ("* on other", "double_precision"): AS_ON_CPU,
    ("* on other", "deterministic_mode"): AS_ON_CPU,
    ("* on cuda", "data_loader_workers"): "forked workers cannot use CUDA",
    ("born-random-* on cuda", "agrees_with_cpu"): "a seed draws other numbers on a card",
    ("born-random-eval on other", "agrees_with_cpu"): "off the CPU, another algorithm draws",
    ("layer-*-torchquantum", "double_precision"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "gradcheck"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "second_derivatives"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "no_host_traffic"): "TorchQuantum builds its gates on the host",
    ("layer-mps-cut", "second_derivatives"): "a truncation is differentiated once only",
    ("layer-mps-cut", "function_transforms"): "its backward pass asks what the cutoff dropped",
    ("layer-mps-cut", "no_host_traffic"): "its backward pass asks what the cutoff dropped",
    ("boltzmann-lanczos-*", "no_host_traffic"): "Lanczos stops when its values say so",
    ("boltzmann-*-expectations", "wrong_width"): "it takes no input",
    ("boltzmann-*-log_prob", "wrong_width"): "x is not the bits; tests/boltzmann checks those",
    ("boltzmann-lanczos-*", "second_derivatives"): "Lanczos differentiates log_prob once only",
    ("boltzmann-lanczos-*", "function_transforms"): "Lanczos stops when its values say so",
    ("born-random-*", "threads"): "threads take their turns at torch's generator in any order",
    ("born-random-linear", "batch_shapes"): ROW_NOISE,
    ("born-random-linear", "function_transforms"): ROW_NOISE,
    ("born-random-linear", "ddp"): ROW_NOISE,
    ("gates-pennylane", "compile"): "it runs outside the graph; tests/circuits compiles it so",
    ("gates-pennylane", "export"): "a layer from PennyLane refuses export",
    ("sequence-enhanced-hmm", "wrong_width"): "sequences may have any length",
    ("sequence-fermions", "wrong_width"): "sequences may have any length",
    ("sequence-fermions", "no_float64"): "unlikely outcomes amplify the memory's rounding errors",
}
