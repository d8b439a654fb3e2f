"""Private helpers that know nothing of circuits, for every other package."""
