"""Stage 1: run the circuit's Python code, and write its gates on a tape."""
