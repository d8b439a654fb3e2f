"""Learn a distribution over bit strings, score it on held-out rows, and draw new ones."""
