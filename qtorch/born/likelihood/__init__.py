"""The log-probabilities of many bit strings under one matrix product state, on a CPU."""
