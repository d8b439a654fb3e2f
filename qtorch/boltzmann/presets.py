"""Lists of Pauli strings for common models. The wires of a grid are numbered row by row."""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, islice
from math import isqrt

from qtorch.boltzmann.terms import check_wires
from qtorch.support.checks import check_positive
from qtorch.support.paulis import Observable, spell

Edge = tuple[int, int]


def chain_edges(n_wires: int) -> list[Edge]:
    """The pairs of neighbours in an open chain.

    Args:
        n_wires: n, the number of qubits.
    """
    return [(wire, wire + 1) for wire in range(n_wires - 1)]


def grid_edges(n_wires: int, rows: int | None = None) -> list[Edge]:
    """The pairs of neighbours in an open grid.

    Args:
        n_wires: n, the number of qubits.
        rows: the number of rows, which must divide n. By default the grid is as square as n allows,
            so a prime number gives a chain.
    """
    if rows is None:
        rows = max(rows for rows in range(1, isqrt(n_wires) + 1) if n_wires % rows == 0)
    check_positive(rows=rows)
    if n_wires % rows:
        raise ValueError(f"{n_wires} wires do not fill {rows} rows; give a divisor of {n_wires}")
    columns = n_wires // rows
    across = [edge for edge in chain_edges(n_wires) if edge[1] % columns]
    return across + [(wire, wire + columns) for wire in range(n_wires - columns)]


def mean_field(n_wires: int) -> list[str]:
    """X, Y and Z on every wire: 3 n terms.

    Args:
        n_wires: n, the number of qubits.
    """
    check_wires(n_wires)
    return [spell({wire: letter}, n_wires) for wire in range(n_wires) for letter in "XYZ"]


def lattice(n_wires: int, edges: Iterable[Edge]) -> list[str]:
    """The mean field, then XX, YY and ZZ on every edge.

    Args:
        n_wires: n, the number of qubits.
        edges: pairs of distinct wires.
    """
    terms = mean_field(n_wires)
    for edge in edges:
        if len(edge) != 2 or len(set(edge) & set(range(n_wires))) != 2:
            raise ValueError(f"an edge must join two wires below {n_wires}, got {edge!r}")
        terms += [spell(dict.fromkeys(edge, letter), n_wires) for letter in "XYZ"]
    return terms


def chain(n_wires: int) -> list[str]:
    """The `lattice` of an open chain: 6 n - 3 terms.

    Args:
        n_wires: n, the number of qubits.
    """
    return lattice(n_wires, chain_edges(n_wires))


def grid(n_wires: int, rows: int | None = None) -> list[str]:
    """The `lattice` of an open grid.

    Args:
        n_wires: n, the number of qubits.
        rows: the number of rows, which must divide n. By default the grid is as square as n allows,
            so a prime number gives a chain.
    """
    return lattice(n_wires, grid_edges(n_wires, rows))


def fully_connected(n_wires: int) -> list[str]:
    """The `lattice` of all pairs: 3 n (n + 1) / 2 terms.

    Args:
        n_wires: n, the number of qubits.
    """
    return lattice(n_wires, combinations(range(n_wires), 2))


def majorana_pairs(n_wires: int) -> dict[Edge, tuple[int, str]]:
    """i w_a w_b for a < b as sign and string, where w_2j = Z..Z X_j and w_2j+1 = Z..Z Y_j.

    Args:
        n_wires: n, the number of qubits.
    """
    check_wires(n_wires)
    pairs = {}
    for a, b in combinations(range(2 * n_wires), 2):
        first, last = a // 2, b // 2
        letters = dict.fromkeys(range(first, last + 1), "Z")
        if first < last:  # i X Z = Y and i Y Z = -X
            letters |= {first: "YX"[a % 2], last: "XY"[b % 2]}
        pairs[a, b] = -1 if first == last or a % 2 else 1, spell(letters, n_wires)
    return pairs


def fermionic(n_wires: int) -> list[str]:
    """All products of two Majorana operators under the Jordan-Wigner map: n (2 n - 1) terms.

    Args:
        n_wires: n, the number of qubits.
    """
    return [string for _, string in majorana_pairs(n_wires).values()]


def classical(n_wires: int, n_terms: int | None = None) -> list[str]:
    """The shortest products of Zs, which make a classical Boltzmann machine.

    Args:
        n_wires: n, the number of qubits.
        n_terms: how many products there are. By default they are all singles and pairs, which is
            the Ising model.
    """
    check_wires(n_wires)
    n_terms = n_wires * (n_wires + 1) // 2 if n_terms is None else n_terms
    if not 0 < n_terms < 1 << n_wires:
        raise ValueError(f"n_terms must be from 1 to 2**{n_wires} - 1, got {n_terms}")
    subsets = (s for size in range(n_wires) for s in combinations(range(n_wires), size + 1))
    return [spell(dict.fromkeys(subset, "Z"), n_wires) for subset in islice(subsets, n_terms)]


def xxz(n_wires: int, j: float = -0.5, delta: float = -0.7, h: float = -0.8) -> dict[str, float]:
    """The Hamiltonian of an open XXZ chain in a field, as a sum of Pauli strings.

    Args:
        n_wires: n, the number of qubits.
        j: the weight of XX and of YY on each pair of neighbours.
        delta: the weight of ZZ on each pair of neighbours.
        h: the weight of Z on every wire.
    """
    weights = {"XX": j, "YY": j, "ZZ": delta, "Z": h}
    return {term: weights[term.strip("I")] for term in chain(n_wires) if term.strip("I") in weights}


PRESETS: dict[str, Callable[[int], list[str]]] = {
    preset.__name__: preset
    for preset in (mean_field, chain, grid, fully_connected, fermionic, classical)
}


def expand(terms: Sequence[Observable], n_wires: int) -> list[Observable]:
    """Replace the names of presets by their strings. Strings that presets share count once.

    Args:
        terms: observables, and names of presets.
        n_wires: n, the number of qubits.
    """
    expanded: list[Observable] = []
    seen: set[str] = set()
    for term in terms:
        if isinstance(term, str) and term in PRESETS:
            strings = [string for string in PRESETS[term](n_wires) if string not in seen]
            seen.update(strings)
            expanded += strings
        else:
            expanded.append(term)
    return expanded
