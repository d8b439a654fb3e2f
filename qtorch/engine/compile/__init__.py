"""Stage 3: turn gates into a program, and plan its blocks and passes."""
