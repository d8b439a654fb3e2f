"""Sequence models: basis-enhanced HMMs, and the classical rivals on Pauli measurements."""
