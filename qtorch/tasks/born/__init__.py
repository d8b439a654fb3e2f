"""Classification and meta-learning with binary weights drawn from Born machines."""
