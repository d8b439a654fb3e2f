"""Everything that touches TorchQuantum. Its submodules import it; this file does not."""
