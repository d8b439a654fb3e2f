"""Rows of bits for generative models: from a user's table, or from a public data set."""
