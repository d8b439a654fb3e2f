"""Tasks for sequence models: Pauli measurements, density estimation and translation."""
