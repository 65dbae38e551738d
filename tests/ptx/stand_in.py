"""Importing this module puts the stand-in in CuPy's place, for a process that pytest does not start."""

import sys

from . import fake_cupy

sys.modules["cupy"] = fake_cupy
