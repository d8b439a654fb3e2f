"""What a real device does to a circuit: noise, finite shots, and gradients by parameter shift."""
