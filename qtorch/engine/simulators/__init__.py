"""Stage 4: run a program on tensors. Every simulator implements `interface.Simulator`."""
