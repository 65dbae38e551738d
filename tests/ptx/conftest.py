import gc

import pytest

from tests.ptx import fake_cupy as cupy


@pytest.fixture(autouse=True)
def machine(_no_gpu_unless_asked):
    gc.collect()
    cupy.machine.reset()
    yield cupy.machine
    cupy.machine.reset()
