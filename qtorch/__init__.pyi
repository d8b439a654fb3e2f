from . import circuits as circuits
from .acceleration import accelerate as accelerate
from .layer import QuantumLayer as QuantumLayer
