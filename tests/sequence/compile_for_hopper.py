"""Run training steps with every launch replaced by a compilation. Needs no GPU.

`python -m tests.sequence.compile_for_hopper [--wide] 80 90` prints a line for each kernel and
architecture, with the registers of a thread and the bytes of its stack, where spills go.
"""

import argparse
import re
import subprocess
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from qtorch import ContextualRNN, QuantumRNN, circuits
from qtorch.sequence import HMM
from qtorch.sequence.scans import tiles_gpu
from tests.sequence.kernels import triton_on_cpu


def resources(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return re.search(r"REG:\d+ STACK:\d+", report).group()


def compiler(architectures, label):
    def compile_kernel(kernel, grid, *arguments, num_warps, **named):
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
        constants = {p.name: values[p.name] for p in kernel.params if p.is_constexpr}
        signature = {
            name: "constexpr" if name in constants else mangle_type(values[name])
            for name in kernel.arg_names
        }
        name = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"
        for architecture in architectures:
            compiled = triton.compile(
                ASTSource(kernel, signature, constants),
                GPUTarget("cuda", architecture, 32),
                {"num_warps": num_warps},
            )
            usage = f"{resources(compiled.asm['cubin'])} SHARED:{compiled.metadata.shared}"
            print(name, f"sm_{architecture}", usage, label, flush=True)

    return compile_kernel


def models(wide):
    """The smallest size of each kernel, or else the largest."""
    n_wires = 6 if wide else 1
    return {
        "tokens": QuantumRNN(2, n_wires, mode="measure"),
        "hmm": HMM(2, 70 if wide else 1),
        "phases": QuantumRNN(2, n_wires),
        "circuit": QuantumRNN(2, n_wires, circuit=circuits.Reuploading(n_wires), backend="torch"),
        "ancilla": QuantumRNN(2, 5 if wide else 1, cell="ancilla"),
        "contextual": ContextualRNN(2, 32 if wide else 1),
        "gaussian": ContextualRNN(2, 10, contextual=False),
    }


def train(label, model, dtype):
    tokens = torch.zeros(3, 2, dtype=torch.int64)
    if label == "tokens":
        output = model.log_prob(tokens, tokens)
    elif label == "hmm":
        output = model(tokens)
    else:
        output = model(torch.ones(3, 2, 2, dtype=dtype))[0]
    output.sum().backward()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", type=int, nargs="+")
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--double", action="store_true")
    options = parser.parse_args()
    dtype = torch.float64 if options.double else torch.float32
    for label, model in models(options.wide).items():
        launch = compiler(options.architectures, label)
        with triton_on_cpu(), mock.patch.object(tiles_gpu, "launch", launch):
            train(label, model.to(dtype), dtype)
