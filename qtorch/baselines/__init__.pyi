from .feedforward import ConvFeatures as ConvFeatures
from .feedforward import Perceptron as Perceptron
from .recurrent import GatedRNN as GatedRNN
from .recurrent import OrthogonalRNN as OrthogonalRNN
from .transformers import WindowTransformer as WindowTransformer
