import pytest
import torch
from torch.testing import assert_close

from qtorch.born.likelihood.scoring import log_probs
from qtorch.born.spins import log_floor


def by_matrix_products(sites, bits):
    matrices = sites[torch.arange(len(sites)), 0, :, bits.long()]
    product = matrices[..., 0, :, :]
    for matrix in matrices.unbind(-3)[1:]:
        product = product @ matrix
    return product[..., 0, 0].abs().square().log()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_kernels_agree_with_matrix_products(dtype):
    sites = torch.randn(9, 1, 3, 2, 3, dtype=dtype, requires_grad=True)
    bits, cotangent = torch.rand(3, 100, 9) < 0.4, torch.randn(3, 100, dtype=torch.float64)
    expected = by_matrix_products(sites, bits)
    found = log_probs(sites, bits, plain=None)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(own, sites, cotangent) for own in (found, expected)))
    assert torch.autograd.gradgradcheck(
        lambda own: log_probs(own, bits, lambda s: by_matrix_products(s, bits)),
        sites,
        fast_mode=True,
    )


def test_rare_strings_are_scored_and_impossible_ones_get_the_floor():
    sites = torch.tensor([1e-20, 0.0], dtype=torch.float64).repeat(500, 1, 1, 1)[..., None]
    bits = torch.arange(500) < torch.arange(40)[:, None]
    found = log_probs(sites.requires_grad_(), bits, plain=None)
    assert found[0].item() == pytest.approx(1000 * -46.0517019)
    assert (found[1:] == 500 * log_floor(torch.float64)).all()
    (gradient,) = torch.autograd.grad(found.sum(), sites)
    assert_close(gradient.flatten(), torch.tensor([2e20, 0], dtype=torch.float64).repeat(500))
