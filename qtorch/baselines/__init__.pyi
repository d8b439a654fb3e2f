from .feedforward import ConvFeatures as ConvFeatures
from .feedforward import Perceptron as Perceptron
