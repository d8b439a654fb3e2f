"""Run the GPU scan with every launch replaced by a compilation for sm_90. Needs no GPU."""

import torch

from qtorch.sequence.scans import chain_gpu, chains, fused
from tests.engine.compile_for_hopper import Compiler

if __name__ == "__main__":
    chain_gpu._forward = Compiler(chain_gpu._forward)
    chain_gpu._backward = Compiler(chain_gpu._backward)
    fused.SCANS["chain"].kernels["cpu"] = "chain_gpu"
    for size, trace, dtype in (8, False, torch.float32), (70, True, torch.float64):
        table = torch.ones(1, size, size, dtype=dtype, requires_grad=True)
        chain = chains.Vectors(table, table[0, 0].detach() if trace else None)
        chain.scan(torch.zeros(2, 3, dtype=torch.int64), table[0, :2])[0].sum().backward()
