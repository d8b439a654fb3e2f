"""The way in from PennyLane. Only `layer` can be imported without loading it."""
