from .images import Digits as Digits
from .images import FashionMNIST as FashionMNIST
from .splits import Splits as Splits
from .table import Table as Table
