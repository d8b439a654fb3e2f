"""Pauli propagation: a circuit as a fixed list of plane rotations among Pauli expectations.

Write the state as its expectations v_P. Under exp(-i t G / 2), a string P that commutes with the
string G keeps its value. Any other turns with its *partner* Q = iGP:

    v_P <- cos(t) v_P + sin(t) v_Q,    v_Q <- cos(t) v_Q - sin(t) v_P.

A Clifford gate only renames strings, and Pauli noise only scales them. In |0...0>, v is 1 on the
strings of I and Z, and otherwise 0.

- turns.py writes each gate as such rotations.
- walk.py takes the observables backwards through them, and lists the *steps* that they need. A
  *run* is the steps of one kind for one rotation. They share no string.
- plan.py keeps the steps that meet a value other than zero, and gives each string a *slot*. None of
  this depends on the angles, so it is done once.
- cpu.py, gpu.py and their twin plain.py run the plan from the state's side, which gives all outputs
  in one *sweep*.
"""
