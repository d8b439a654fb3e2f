"""From the `measure` argument of a layer to its output, by the cheapest readout that serves."""
