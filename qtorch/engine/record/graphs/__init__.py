"""Recording inside the graphs of `torch.compile` and `torch.export`."""
