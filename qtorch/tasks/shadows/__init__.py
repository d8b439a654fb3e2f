"""The experiments of shadow models."""
