from .findings import Curve as Curve
from .findings import Findings as Findings
from .findings import Study as Study
from .hybrid import Hybrid as Hybrid
from .noisy import NoisySupervised as NoisySupervised
from .supervised import Supervised as Supervised
