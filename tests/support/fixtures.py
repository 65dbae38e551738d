"""Tests that take `device` run on the CPU and on CUDA: a real GPU if there is one, else the PTX runner."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests import ptx
from tests.ptx import fake_cupy

settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _has_gpu():
    if os.environ.get("GPUFOREST_PTX_RUNNER") or importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    return cupy.is_available()


REAL_GPU = _has_gpu()
if not REAL_GPU:
    sys.modules["cupy"] = fake_cupy


@pytest.fixture(autouse=True)
def _no_gpu_unless_asked(monkeypatch):
    monkeypatch.setattr("gpuforest._execution._seconds_forgone", 0.0)
    fake_cupy.machine.reset()
    fake_cupy.machine.n_devices = 0


@pytest.fixture
def cuda(_no_gpu_unless_asked):
    """Makes `device="cuda"` work, and gives the `cupy` module."""
    if not REAL_GPU:
        ptx.require_tools()
        fake_cupy.machine.n_devices = 1
        fake_cupy.machine.order = "shuffle"
    return sys.modules["cupy"]


@pytest.fixture
def machine(cuda):
    """The simulated GPU's settings and counters."""
    if REAL_GPU:
        pytest.skip("this test steers the PTX runner, and a real GPU is in use")
    return fake_cupy.machine


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    if "GPUFOREST_DATA" not in os.environ:
        pytest.skip("set GPUFOREST_DATA to the folder of real tables")
    return Path(os.environ["GPUFOREST_DATA"])
