# For experiments that make their own data.
{}
