"""The experiments on Born machines."""
