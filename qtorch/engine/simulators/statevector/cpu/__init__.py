"""The state vector on the CPU: Numba kernels on explicit SIMD vectors.

runner.py sizes the arrays, schedule.py turns a plan into tables, and kernels.py walks those tables
with the help of the other files. They share these words:

- A *lane* is one of the 8 places of a SIMD vector. Lanes hold different samples, and if the batch
  is small, different amplitudes of each sample too.
- A *group* is the samples that share a vector.
- A *row* is two vectors: the real and the imaginary parts of one amplitude in each lane. Sweeps
  hold it as one value; see packed.py.
- A *block* is a 2x2 matrix, the product of some rotations of one wire; see `compile.frame`. Its
  *quaternion* (w, x, y, z) stands for w - i (x X + y Y + z Z).
- A *tile* is as many rows as fit the cache. A *pass* takes each tile of the state in turn, and
  applies a run of blocks to it; see `compile.tiling`.
- A *sweep* is one trip over a tile's rows, which applies one block or several at once.
  A run that needs no gradient may apply several blocks on two wires as one 4 x 4 matrix.
- A *worker* is one thread's share of the work: whole groups, or one *part* of every group's state.
- The *adjoint* is the gradient of the loss with respect to the state `psi`. Backward applies each
  block's inverse to both.
- A block's *torque* is Im <adjoint|sigma|psi> for sigma = X, Y and Z. The gradients of all its
  angles follow from these three numbers; see binding.py.
"""
