"""Labelled measurement records: a user's own, or those of a simulated spin chain."""
