import itertools

import pytest
import torch
from torch.testing import assert_close

from qtorch.baselines.echo_state import EchoStateNetwork
from qtorch.sequence.qubit_cells import PAULIS
from qtorch.sequence.scans.chains import to_hermitian
from qtorch.tasks.sequence.encoders import LAYERS, QuantumReservoir, SequenceEncoder


@pytest.mark.parametrize("pooling", ["last", "mean"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_padded_sequence_is_encoded_as_if_it_were_alone(kind, pooling):
    encoder = SequenceEncoder(kind, 3, 2, max_length=5, pooling=pooling)
    x = torch.randn(3, 5, 3)
    lengths = [5, 1, 3]
    alone = torch.cat([encoder(x[row, None, :length]) for row, length in enumerate(lengths)])
    x[1, 1:] = torch.nan
    assert alone.shape == (3, encoder.n_outputs)
    assert_close(encoder(x, torch.tensor(lengths)), alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["quantum_reservoir", "echo_state"])
def test_a_reservoir_is_frozen_and_forgets_the_distant_past(kind):
    torch.manual_seed(0)
    encoder = SequenceEncoder(kind, 1, 3)
    assert not any(weight.requires_grad for weight in encoder.parameters())
    x = torch.randn(1, 200, 1).repeat(3, 1, 1)
    x[1, 0] += 1
    x[2, -2] += 1
    plain, distant, recent = encoder(x)
    assert (distant - plain).norm() < 1e-3 * (recent - plain).norm()


def test_the_echo_state_network_has_its_spectral_radius():
    radius = torch.linalg.eigvals(EchoStateNetwork(2, 20, radius=0.7).weight_hh_l0).abs().max()
    assert radius == pytest.approx(0.7, rel=1e-4)


def test_the_quantum_reservoirs_output_has_the_norm_of_all_pauli_expectations():
    reservoir = QuantumReservoir(1, 2)
    x = torch.randn(1, 4, 1)
    rho = to_hermitian(reservoir.rnn(x)[1][0], 4)[0]
    pairs = itertools.product(torch.tensor(PAULIS), repeat=2)
    expectations = torch.stack([(rho @ torch.kron(a, b)).trace().real for a, b in pairs])
    assert_close(reservoir(x)[0][0, -1].norm(), expectations.norm())
