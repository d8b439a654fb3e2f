from .feedforward import ConvFeatures as ConvFeatures
from .feedforward import Perceptron as Perceptron
from .fitted import BoostedTrees as BoostedTrees
from .fitted import LinearModel as LinearModel
from .recurrent import GatedRNN as GatedRNN
from .recurrent import OrthogonalRNN as OrthogonalRNN
from .transformers import WindowTransformer as WindowTransformer
