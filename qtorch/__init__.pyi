from . import circuits as circuits
from .acceleration import accelerate as accelerate
from .engine.hardware.noise import Noise as Noise
from .layer import QuantumLayer as QuantumLayer
