"""Run the GPU runner with every launch replaced by a compilation for sm_90. Needs no GPU."""

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from qtorch import QuantumLayer
from qtorch.engine import adjoint
from qtorch.engine.gpu import kernels
from qtorch.engine.gpu.runner import GpuRun
from tests.oracle import Script


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *args, num_warps, **kwargs):
        values = dict(zip(self.kernel.arg_names, args, strict=False)) | kwargs
        constants = {p.name: values[p.name] for p in self.kernel.params if p.is_constexpr}
        signature = {
            name: "constexpr" if name in constants else mangle_type(values[name])
            for name in self.kernel.arg_names
        }
        source, target = ASTSource(self.kernel, signature, constants), GPUTarget("cuda", 90, 32)
        if triton.compile(source, target, {"num_warps": num_warps}).asm["cubin"]:
            print(self.kernel.__name__)


def from_zero(qdev, x, weight):
    for wire in range(qdev.n_wires):
        qdev.ry(wire, x[:, 0])
        qdev.cnot([wire, (wire + 1) % qdev.n_wires])


def from_state(qdev, x, weight):
    qdev.set_states(x.expand(-1, 2**qdev.n_wires))
    qdev.crx([0, 1], weight)


if __name__ == "__main__":
    for name in ("bind", "unbind", "run_pass", "read_terms", "move_amplitudes"):
        setattr(kernels, name, Compiler(getattr(kernels, name)))
    adjoint.runner_for = lambda device_type: GpuRun
    for circuit, n_wires, measure, dtype, deterministic in [
        (from_zero, 12, "z", torch.float32, False),
        (from_state, 2, "probs", torch.float32, True),
        (from_state, 10, "bloch", torch.float64, False),
    ]:
        torch.use_deterministic_algorithms(deterministic)
        layer = QuantumLayer(Script(circuit), n_wires, measure).to(dtype)
        layer(torch.ones(2, 1, requires_grad=True)).sum().backward()
