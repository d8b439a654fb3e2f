"""The contract's checks that need other processes. Each process serves all cases at once."""

import pickle
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel


def real(output):
    return torch.stack([output.real, output.imag], -1) if output.is_complex() else output


def step(module, x):
    """The output, and the gradients of a loss that is a mean over samples."""
    module.zero_grad()
    torch.manual_seed(0)
    output = real(module(x))
    (output.sin().sum() / len(x)).backward()
    return output.detach(), [p.grad for p in module.parameters() if p.grad is not None]


def main(folder, rank):
    jobs = pickle.loads((folder / "jobs.pickle").read_bytes())
    distributed.init_process_group("gloo", f"file://{folder / 'store'}", rank=rank, world_size=2)
    results = {}
    for name, (module, x) in jobs.items():
        results[name] = {"alone": step(module, x)[0]}
        if any(p.requires_grad for p in module.parameters()):
            parallel = DistributedDataParallel(module)
            step(parallel, x.chunk(2)[rank])
            results[name]["ddp"] = step(parallel, x.chunk(2)[rank])[1]
    torch.save(results, folder / f"rank{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
