"""The CuPy stand-in keeps device arrays apart from the host's, and accounts for their memory."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from tests.ptx import fake_cupy as cupy


def test_device_and_host_arrays_do_not_mix():
    host = np.arange(3.0)
    device = cupy.asarray(host)
    for mistake in [
        lambda: np.asarray(device),
        lambda: device + host,
        lambda: host * device,
        lambda: host[device.astype(int)],
        lambda: cupy.sum(host),
        lambda: cupy.concatenate([device, host]),
        lambda: cupy.where(device > 0, device, [1, 2, 3]),
        lambda: device.__setitem__(slice(None), host),
        lambda: device.set(host.astype(np.float32)),
        lambda: device.max(initial=0),
        lambda: cupy.take(device, 0, mode="clip"),
    ]:
        with pytest.raises((TypeError, IndexError)):
            mistake()
    with pytest.raises((BufferError, RuntimeError)):
        np.from_dlpack(device)


def test_results_stay_on_the_device_and_views_share_memory(machine):
    array = cupy.asarray([[3, 1], [2, 2]])
    total = (np.int64(2) * array).sum()
    array.T[1][0] += 4
    assert (type(total), total.shape, machine.syncs, machine.bytes_to_device) == (cupy.ndarray, (), 0, 32)
    assert int(total) == 16
    assert [each.tolist() for each in cupy.unique(array, return_counts=True)] == [[2, 3, 5], [2, 1, 1]]
    assert pickle.loads(pickle.dumps(array))[array > 2].tolist() == [3, 5]
    assert cupy.asarray(array) is array
    assert cupy.get_array_module(array) is cupy
    assert (cupy.empty(4, np.uint8).get() == 0xA5).all()

    foreign = SimpleNamespace(__cuda_array_interface__=array.T.__cuda_array_interface__)
    for borrowed in (cupy.asarray(foreign), cupy.from_dlpack(array.T)):
        assert (borrowed.data.ptr, borrowed.strides) == (array.data.ptr, (8, 16))


def test_memory_runs_out_and_comes_back(machine):
    machine.capacity = machine.live_bytes + 4096
    view = cupy.empty(3000, np.uint8)[:1]
    assert cupy.cuda.Device().mem_info[0] == 1024
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2000, np.uint8)
    del view
    cupy.empty(4096, np.uint8)
