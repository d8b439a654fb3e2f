"""Small dense matrices, applied one after another to a state of real numbers.

That is all that matrix gates and exact noise need. A complex gate on k wires is a real matrix on
k + 1 bits of the state's index, the last of which tells real parts from imaginary ones. A channel
on k wires is a real matrix on 2k bits of the index of a Pauli string. No matrix is ever inverted.

- A *map* is one use of a matrix, and a *network* is a sequence of maps; see network.py.
- A *table* is a tensor (rows or 1, count, size, size) of matrices of one kind; see tables.py.
- A *product* is a map with those that were multiplied into it, so that the state meets them as one.
- A *vector* is one SIMD register. Its *lanes* hold samples, and entries that differ in some bits.
- A *pass* takes each *tile* of the state through some products, within the cache; see passes.py.

execution.py runs a network: in torch by plain.py, or on the CPU as the instructions of schedule.py.
"""
