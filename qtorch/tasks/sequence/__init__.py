"""Tasks for sequence models: Pauli measurements and translation."""
