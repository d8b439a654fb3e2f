"""How much memory states may take, and the refusal when they cannot fit."""

import torch

from qtorch.support import limits

SMALL = 1 << 28  # jobs below this many bytes are not worth asking the system about
CPU_CHUNK = 1 << 31


def state_bytes(n_wires: int, dtype: torch.dtype) -> int:
    return 2 * dtype.to_real().itemsize << n_wires


def available(device: torch.device) -> int:
    """Free bytes: on a card, or else within the limits of the machine, container and job."""
    if device.type != "cuda":
        return limits.free_bytes()
    allocated = torch.cuda.memory_allocated(device)
    if torch.cuda.is_current_stream_capturing():  # leave the driver alone
        return torch.cuda.get_device_properties(device).total_memory - allocated
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - allocated


def in_words(n_bytes: int) -> str:
    if n_bytes < 1 << 70:
        return f"{n_bytes / 2**30:,.1f} GiB"
    return f"over 2**{int(n_bytes).bit_length() - 1} bytes"


def require_bytes(n_bytes: int, device: torch.device, what: str, advice: str) -> None:
    """Raise before anything is allocated if `what` does not fit."""
    if n_bytes > SMALL and n_bytes > (free := available(device)):
        size = in_words(n_bytes)
        raise MemoryError(
            f"{what} would take {size}, but {device} has {free / 2**30:.1f} GiB free; {advice}"
        )


def require_states(count: int, n_wires: int, dtype: torch.dtype, device: torch.device) -> None:
    require_bytes(
        count * state_bytes(n_wires, dtype),
        device,
        f"{count} state(s) of {n_wires} wires",
        "use fewer entangled wires, float32, or a smaller batch if you read 'probs' or 'state'",
    )


def chunk_size(batch: int, bytes_per_sample: int, device: torch.device, budget: int | None) -> int:
    """Samples to run at once: by default within half the free memory, and 2 GiB on a CPU."""
    if budget is None:
        budget = available(device) // 2
        if device.type == "cpu":
            budget = min(budget, CPU_CHUNK)
    fitting = max(1, budget // bytes_per_sample)
    return batch if batch <= fitting else 1 << fitting.bit_length() - 1
