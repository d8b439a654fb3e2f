"""Figures of Huang et al., "Power of data in quantum machine learning" (arXiv:2011.01938).

For each quantity and width, the values for E1, E2 and E3. Errors are the best test score over a
grid, with 600 training points; d and g are on 800 points.
"""

_TABLE: dict[str, list[tuple[float, ...]]] = {
    "d fidelity": [(10.9, 140, 318), (51.9, 449, 690), (234, 692, 798)],
    "d projected": [(3.6, 4.5, 9.2), (6.6, 5.8, 12.3), (13.0, 8.7, 14.1)],
    "g fidelity": [(1.21, 5.32, 4.58), (1.32, 4.56, 2.00), (1.09, 2.87, 1.23)],
    "g projected": [(2.51, 9.25, 13.0), (2.83, 8.46, 11.9), (3.10, 8.34, 10.0)],
    "clothes classical": [(0.058,) * 3, (0.050,) * 3, (0.047,) * 3],
    "clothes fidelity": [(0.06, 0.12, 0.32), (0.05, 0.21, 0.38), (0.06, 0.29, 0.50)],
    "clothes projected": [(0.06, 0.16, 0.33), (0.05, 0.21, 0.37), (0.06, 0.22, 0.37)],
    "quantum classical": [(0.005, 0.061, 0.156), (0.012, 0.063, 0.144), (0.021, 0.054, 0.128)],
    "quantum fidelity": [(0.003, 0.067, 0.066), (0.037, 0.128, 0.136), (0.080, 0.166, 0.133)],
    "quantum projected": [(0.003, 0.039, 0.074), (0.008, 0.043, 0.084), (0.014, 0.046, 0.084)],
    "engineered classical": [(0.15, 0.21, 0.31), (0.18, 0.21, 0.30), (0.18, 0.20, 0.34)],
    "engineered fidelity": [(0.16, 0.24, 0.31), (0.18, 0.23, 0.35), (0.20, 0.23, 0.52)],
    "engineered projected": [(0.14, 0.13, 0.16), (0.16, 0.14, 0.16), (0.16, 0.13, 0.14)],
}
PUBLISHED = {
    (quantity, width, embedding): float(value)
    for quantity, by_width in _TABLE.items()
    for width, values in zip((8, 12, 20), by_width, strict=True)
    for embedding, value in zip(("E1", "E2", "E3"), values, strict=True)
}
