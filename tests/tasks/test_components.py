import torch
from sklearn.decomposition import PCA
from torch.testing import assert_close

from qtorch.tasks.shadows.components import OnComponents


def test_components_are_principal():
    x, net = torch.randn(50, 3) @ torch.randn(3, 3), OnComponents([3], 4, scale=2, whitening=1)
    net.fit(x)
    expected = torch.from_numpy(PCA(whiten=True).fit_transform(x.double())).float()
    assert_close(net(x).abs(), 2 * torch.cat([expected.abs(), torch.zeros(50, 1)], 1))
