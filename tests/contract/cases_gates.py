import autoray
import pennylane as qml
import torch

from qtorch import QuantumLayer, circuits
from tests.contract.case import Case
from tests.imitation import OtherTensor

autoray.register_backend(OtherTensor, "torch")


def _excite(qdev, x):
    qdev.doubleexcitation([0, 2, 1, 3], x[:, 0])
    qdev.paulirot([3, 0, 1], x[:, 1], "XZI", controls=[2], control_values=[0])


def _structured():
    trotter = circuits.Trotter({"XY": 0.4, "ZI": -0.7}, train_time=True, train_coefficients=True)
    moved = circuits.Controlled(circuits.OnWires(circuits.Inverse(trotter), [3, 1]), 0)
    return QuantumLayer(circuits.Chain(circuits.AngleEncoding(4, 3), _excite, moved))


def _quantum_function(inputs, weights):
    qml.IQPEmbedding(inputs, range(3))
    qml.StronglyEntanglingLayers(weights, range(3))
    return [qml.expval(qml.Z(0)), qml.expval(qml.X(1) @ qml.Z(2))]


def _converted():
    qnode = qml.QNode(_quantum_function, qml.device("default.qubit", wires=3))
    return circuits.from_pennylane(qnode, {"weights": (1, 3, 3)}, init_method=torch.nn.init.normal_)


CASES = [Case("gates-structured", _structured, (3,)), Case("gates-pennylane", _converted, (3,))]
