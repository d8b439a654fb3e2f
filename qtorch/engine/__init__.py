"""The private simulator: gates are recorded, lowered to blocks, planned and run."""
