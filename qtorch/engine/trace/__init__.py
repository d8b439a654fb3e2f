"""Stage 2: keep what a recording did, and replay it where that is sure to be right."""
