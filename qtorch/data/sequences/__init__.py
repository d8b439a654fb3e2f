"""Data for sequence models."""
