# For experiments without a circuit of their own.
{}
