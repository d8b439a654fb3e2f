"""Run layers with every launch replaced by a compilation, and describe the machine code.

`TRITON_INTERPRET=0 python -m tests.engine.compile_kernels 90 wide controlled` needs no GPU. It
prints one line of JSON per kernel.
"""

import collections
import json
import re
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from qtorch import QuantumLayer, circuits
from qtorch.engine.simulators.statevector import adjoint
from qtorch.engine.simulators.statevector.gpu import schedule
from qtorch.engine.simulators.statevector.gpu.runner import GpuRun
from tests.oracle import Script


def controlled(qdev, x, weight):
    for wire in range(qdev.n_wires):
        qdev.u3(wire, weight)
        qdev.cu3([wire, (wire + 1) % qdev.n_wires], weight)


LAYERS = {
    "wide": lambda: QuantumLayer(circuits.Reuploading(14, 4), 14),
    "controlled": lambda: QuantumLayer(Script(controlled, 3), 13, "bloch"),
    "narrow": lambda: QuantumLayer(circuits.Reuploading(4, 2), 4),
    "medium": lambda: QuantumLayer(circuits.Reuploading(8, 2), 8),
    "one_tile": lambda: QuantumLayer(circuits.Reuploading(12, 4), 12),
    "one_wire": lambda: QuantumLayer(circuits.Reuploading(1, 2), 1, "probs"),
    "float64": lambda: QuantumLayer(Script(controlled, 3), 12, "probs").double(),
    "deterministic": lambda: QuantumLayer(circuits.Reuploading(2, 1), 2, "state"),
    "int64_addresses": lambda: QuantumLayer(circuits.Reuploading(13, 4), 13),
}


def cuobjdump(cubin, option):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def describe(kernel):
    usage = dict(re.findall(r"(\w+):(\d+)", cuobjdump(kernel.asm["cubin"], "-res-usage")))
    listing = cuobjdump(kernel.asm["cubin"], "-sass")
    opcodes = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d\s+)?([A-Z0-9]+)", listing)
    return {
        "registers": int(usage["REG"]),
        "stack": int(usage["STACK"]),
        "shared": kernel.metadata.shared,
        "instructions": len(opcodes),
        "opcodes": dict(collections.Counter(opcodes).most_common()),
    }


def compile_layers(capability, names):
    """Yields the layer's name, the launch's keyword arguments and the kernel, once per kernel."""
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(driver)
    compiled = {}

    def compile_only(self, grid):
        def launch(*args, **options):
            kernel = self.warmup(*args, grid=grid, **options)
            compiled[kernel.hash] = options, kernel

        return launch

    with (
        mock.patch.object(triton.JITFunction, "__getitem__", compile_only),
        mock.patch.object(adjoint, "runner_for", return_value=GpuRun),
    ):
        for name in names:
            torch.use_deterministic_algorithms(name == "deterministic")
            schedule.MAX_INT32_WIRES = 0 if name == "int64_addresses" else 30
            layer = LAYERS[name]()
            output = layer(torch.ones(2, layer.n_wires, requires_grad=True))
            output.real.sum().backward()
            yield from ((name, *launch) for launch in compiled.values())
            compiled.clear()


if __name__ == "__main__":
    for name, options, kernel in compile_layers(int(sys.argv[1]), sys.argv[2:] or LAYERS):
        row = {"layer": name, "kernel": kernel.name, "backward": options.get("BACKWARD")}
        print(json.dumps(row | describe(kernel)), flush=True)
