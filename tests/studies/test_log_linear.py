import torch

from qtorch.studies.born.log_linear import LogLinear


def test_a_field_and_a_coupling_have_their_closed_forms():
    posterior = LogLinear(3, order=2)  # three fields, then the pairs 01, 02 and 12
    posterior.weight.data[[0, 5]] = torch.tensor([0.3, -0.7])
    spins, chances = posterior().enumerate_support(), posterior().table()
    moments = chances @ torch.stack([spins[:, 0], spins[:, 1] * spins[:, 2], spins[:, 1]], 1)
    torch.testing.assert_close(moments, torch.tensor([0.3, -0.7, 0]).tanh())
