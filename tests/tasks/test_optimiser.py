import pytest
import torch
from torch.testing import assert_close

from qtorch.tasks.optimiser import LeanAdamW


def trained(make, dtypes):
    """The last weight joins late and then skips steps, as behind a branch."""
    torch.manual_seed(0)
    weights = [torch.randn(3, 4, dtype=dtype).T.requires_grad_() for dtype in dtypes]
    optimizer = make(weights)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for step in range(8):

        def closure(used=weights if step in (2, 5, 6) else weights[:-1]):
            optimizer.zero_grad()
            sum(weight.abs().sin().sum() for weight in used).backward()

        optimizer.step(closure)
        schedule.step()
    return weights, optimizer.state_dict()["state"]


@pytest.mark.parametrize("other", [torch.float32, torch.float64, torch.complex64])
def test_equals_torchs_adamw(other):
    dtypes, fused = [torch.float32, other, torch.float32], other.is_floating_point
    expected = trained(lambda w: torch.optim.AdamW(w, 0.1, weight_decay=0.3, fused=fused), dtypes)
    assert_close(trained(lambda w: LeanAdamW(w, 0.1, 0.3), dtypes), expected, atol=0, rtol=0)
