"""Born machines of commuting X rotations, which train without a state vector."""
