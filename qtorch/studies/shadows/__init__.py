"""Shadow models: discrete cube roots, Fourier surrogates and their least-squares rivals."""
