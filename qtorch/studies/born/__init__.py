"""Born machines: inference in a Bayesian network, and meta-learning of sine curves."""
