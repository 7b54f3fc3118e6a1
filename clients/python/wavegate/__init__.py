"""Run jobs on a Wavegate service, with NumPy arrays in and out."""

from .array import *
from .client import Client as Client
from .client import connect as connect
from .graph import asarray as asarray
from .jobs import Event as Event
from .jobs import Job as Job
from .jobs import Result as Result
from .private import local as local
from .tracing import Declared as Declared
from .transport import Refusal as Refusal
