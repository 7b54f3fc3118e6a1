"""Write Wavegate guests in Python."""

from ._host import Host
from .array import *
from .array import backend
from .checkpoints import *
from .job import *
from .waves import *

backend.current = Host()
