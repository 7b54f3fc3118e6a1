"""Tensors that read as NumPy's arrays do. This layer knows its back end only as a `Backend`."""

from .backend import Dtype as Dtype
from .backend import WavegateError as WavegateError
from .creation import *
from .ops import *
from .tensors import Operand as Operand
from .tensors import Tensor as Tensor
from .tensors import apply as apply
from .tensors import evaluate as evaluate
