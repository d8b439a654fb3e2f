"""Promises that a layer cannot keep: (pattern of case names, check) -> reason."""

EXEMPTIONS = {
    ("layer-*-torchquantum", "double_precision"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "gradcheck"): "TorchQuantum is always complex64",
    ("layer-*-torchquantum", "second_derivatives"): "TorchQuantum is always complex64",
}
