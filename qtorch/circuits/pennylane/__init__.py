"""The way in from PennyLane. Importing `layer` does not load it."""
