"""The contract's checks that need other processes. Each process serves all cases at once."""

import pickle
import sys
import traceback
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


def share(folder, rank):
    """Run each pickled layer alone, then under DDP with one other process."""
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


def load(folder):
    """Run each exported file, in a process that has built no layer. Failures become text."""
    import qtorch  # noqa: F401

    outputs = {}
    for name, x in torch.load(folder / "inputs.pt").items():
        try:
            module = torch.export.load(folder / f"{name}.pt2").module()
            torch.manual_seed(0)
            outputs[name] = real(module(x)).detach()
        except Exception:
            outputs[name] = traceback.format_exc()
    torch.save(outputs, folder / "outputs.pt")


if __name__ == "__main__":
    job, folder, *rank = sys.argv[1:]
    if job == "share":
        share(Path(folder), int(rank[0]))
    else:
        load(Path(folder))
