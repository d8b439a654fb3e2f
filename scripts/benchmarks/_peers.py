"""Run a resolved qtorch circuit on other simulators, gate by gate through their own interfaces."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.gates import GATES, Gate
from qtorch.engine.compile.operations import Angle, evaluate_angles
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.interface import Inputs
from scripts.benchmarks.harness import Step, sum_of_squares_step

_COMMON = {GATES[name]: name for name in "rx ry rz h cx cz ccx crx cry crz rxx ryy rzz".split()}


def _common_gates(program: Program) -> Iterator[Gate]:
    """In gates that every peer has. U3 and CU3 become three rotations, up to a global phase."""
    for gate in program.steps:
        assert isinstance(gate, Gate)
        if gate.name not in ("u3", "cu3"):
            yield gate._replace(name=_COMMON[GATES[gate.name]])
            continue
        (theta, phi, lam), prefix = gate.angles, gate.name.removesuffix("u3")
        for name, angle in (("rz", lam), ("ry", theta), ("rz", phi)):
            yield Gate(prefix + name, gate.wires, (angle,))
        for angle in (phi, lam) if prefix else ():
            yield Gate("rz", gate.wires[:1], (angle * 0.5,))


def _apply(circuit: Any, program: Program, column: Any, shared: Any) -> None:
    for gate in _common_gates(program):
        options = {}
        for angle in gate.angles:
            value = column(angle.column) if angle.per_sample else shared[~(angle.column or -1)]
            plain = (angle.scale, angle.offset) == (1, 0)
            options["theta"] = value if plain else angle.scale * value + angle.offset
        getattr(
            circuit, "toffoli" if gate.name == "ccx" and hasattr(circuit, "toffoli") else gate.name
        )(*gate.wires, **options)


def _by_letter(string: Any) -> dict[str, list[int]]:
    return {letter.lower(): [w for w, p in string if p == letter] for letter in "XYZ"}


def _only_z(program: Program) -> bool:
    return program.readout == tuple(((wire, "Z"),) for wire in range(program.n_wires))


def flagquantum(program: Program, inputs: Inputs, train: bool) -> Step:
    import flagquantum as fq

    own, shared = (t.detach().clone().requires_grad_(train) for t in inputs[:2])
    initial = (
        None if inputs.initial is None else inputs.initial.detach().clone().requires_grad_(train)
    )
    options = {"bsz": inputs.rows, "device": own.device.type, "dtype": own.dtype.to_complex()}

    def step() -> list[Tensor]:
        circuit = fq.Circuit(program.n_wires, inputs=initial, **options)
        _apply(circuit, program, lambda k: own[:, k], shared)
        if isinstance(program.readout, str):
            output = circuit.probabilities()
        elif _only_z(program):
            output = circuit.expectation_z()
        else:
            output = torch.stack(
                [circuit.expectation_ps(**_by_letter(s)) for s in program.readout], -1
            )
        if train:
            leaves = [t for t in (own, shared, initial) if t is not None]
            torch.autograd.grad(output.square().sum(), leaves, allow_unused=True)
        return [output.detach().reshape(inputs.rows, -1)]

    return step


def tensorcircuit(
    program: Program, inputs: Inputs, train: bool, repeats: int = 1, bridged: bool = False
) -> Step:
    """A compiled JAX function, or if `bridged`, that function behind its torch interface.

    A circuit that is `repeats` times the same gates, with successive weights, becomes a scan.
    """
    import jax
    import jax.numpy as jnp
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex128" if inputs.shared.dtype == torch.float64 else "complex64")
    jax.config.update("jax_default_matmul_precision", "highest")
    n_wires = program.n_wires

    once = program.with_steps(program.steps[: len(program.steps) // repeats], program.readout)
    index = np.arange(2**n_wires)

    def sample(own: Any, shared: Any, initial: Any) -> Any:
        def advance(state: Any, weights: Any) -> tuple[Any, None]:
            circuit = tc.Circuit(n_wires, inputs=state)
            _apply(circuit, once, own.__getitem__, weights)
            return circuit.state(), None

        if repeats == 1:
            state = advance(initial, shared)[0]
        else:
            zero = tc.Circuit(n_wires).state()
            state = jax.lax.scan(advance, zero, shared.reshape(repeats, -1))[0]
        probabilities = state.real**2 + state.imag**2
        if isinstance(program.readout, str):
            return probabilities
        if _only_z(program):
            return probabilities @ (1.0 - 2 * (index[:, None] >> np.arange(n_wires)[::-1] & 1))
        final = tc.Circuit(n_wires, inputs=state)
        return jnp.stack([final.expectation_ps(**_by_letter(s)).real for s in program.readout])

    def loss(*arrays: Any) -> tuple[Any, Any]:
        output = jax.vmap(sample, (0, None, 0))(*arrays)
        return (output**2).sum(), output

    tensors = inputs.per_sample.expand(inputs.rows, -1), inputs.shared, inputs.initial
    if bridged:
        leaves = [t.detach().clone().requires_grad_(train) for t in tensors if t is not None]
        model = tc.interfaces.torch_interface(lambda *a: loss(*(*a, None)[:3])[1], jit=True)
        return sum_of_squares_step(model, leaves, leaves if train else [])
    arrays = [None if t is None else jnp.asarray(t.numpy(force=True)) for t in tensors]
    compiled = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True) if train else loss)
    return lambda: [jax.block_until_ready(compiled(*arrays))[1]]


def qulacs(program: Program, inputs: Inputs, train: bool) -> Step:
    """One float64 sample at a time. Its adjoint pass serves the one observable sum(strings)."""
    import qulacs as ql

    n_wires, angles = program.n_wires, []
    circuit = ql.ParametricQuantumCircuit(n_wires)

    def rotate(wires: list[int], paulis: list[int], angle: Angle) -> None:
        qubits = [n_wires - 1 - wire for wire in wires]
        circuit.add_parametric_multi_Pauli_rotation_gate(qubits, paulis, 0.0)
        angles.append(-angle)

    for gate in _common_gates(program):
        qubits, paulis = (
            [n_wires - 1 - w for w in gate.wires],
            ["xyz".find(p) + 1 for p in gate.name],
        )
        if not gate.angles:
            name = {"h": "H", "cx": "CNOT", "cz": "CZ", "ccx": "TOFFOLI"}[gate.name]
            circuit.add_gate(getattr(ql.gate, name)(*qubits))
        elif gate.name[0] == "c":
            rotate([gate.wires[1]], paulis[2:], gate.angles[0] * 0.5)
            rotate(list(gate.wires), [3, *paulis[2:]], gate.angles[0] * -0.5)
        elif len(qubits) == 1:
            getattr(circuit, f"add_parametric_{gate.name.upper()}_gate")(qubits[0], 0.0)
            angles.append(-gate.angles[0])
        else:
            rotate(list(gate.wires), paulis[1:], gate.angles[0])
    total, terms = ql.Observable(n_wires), []
    assert not isinstance(program.readout, str)
    for string in program.readout:
        text = " ".join(f"{letter} {n_wires - 1 - wire}" for wire, letter in string)
        total.add_operator(1.0, text)
        terms.append(ql.PauliOperator(text, 1.0))
    rows = evaluate_angles(
        angles, inputs.per_sample.expand(inputs.rows, -1), inputs.shared
    ).tolist()
    state = ql.QuantumState(n_wires)

    def step() -> list[Any]:
        outputs = []
        for row in rows:
            for index, value in enumerate(row):
                circuit.set_parameter(index, value)
            state.set_zero_state()
            circuit.update_quantum_state(state)
            outputs.append([term.get_expectation_value(state).real for term in terms])
            if train:
                circuit.backprop(total)
        return [outputs]

    return step
