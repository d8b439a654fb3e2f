"""Training a flipped layer on principal components, and measuring its deployment."""
