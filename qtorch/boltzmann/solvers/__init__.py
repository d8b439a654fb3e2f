"""Ways to compute with the Gibbs state exp(H) / Z."""
