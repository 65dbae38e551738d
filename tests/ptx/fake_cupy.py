"""A strict stand-in for CuPy, whose kernels run on the PTX runner. Tests put it in `sys.modules["cupy"]`.

Apart from `machine`, which holds the settings and counters, it offers only names and signatures that CuPy 14 has.
"""

import functools
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from . import fake_array as _array
from . import fake_cuda as cuda
from . import fake_functions as _functions
from . import launch as _launch
from .fake_array import ndarray
from .fake_machine import machine

__version__ = "14.3.0"

_SAME_AS_NUMPY = {
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("bool_", "intp", "float16", "float32", "float64", "integer", "floating"),
    *("dtype", "finfo", "iinfo", "issubdtype", "inf", "nan", "newaxis", "pi"),
}


def __getattr__(name):
    if name in _SAME_AS_NUMPY:
        return getattr(np, name)
    if name in _functions.FUNCTIONS:
        return functools.partial(_array.call_function, name)
    if name in _functions.UFUNCS:
        return _Ufunc(getattr(np, name))
    raise AttributeError(f"the CuPy stand-in has no `{name}`; if CuPy does, add it to fake_functions.py")


class _Ufunc:
    def __init__(self, ufunc):
        self._ufunc = ufunc

    def __call__(self, *inputs, **keywords):
        return ndarray.__array_ufunc__(None, self._ufunc, "__call__", *inputs, **keywords)

    def at(self, a, indices, b=None):
        if a.itemsize < 4:
            raise TypeError(f"CuPy has no atomic {self._ufunc.__name__} on {a.dtype}")
        if a.__array_ufunc__(self._ufunc, "at", a, indices, b) is NotImplemented:
            raise NotImplementedError(f"the CuPy stand-in has no {self._ufunc.__name__}.at")


# ---- Kernels ----


class RawModule:
    """Loads the PTX that lies beside the cubin at `path`."""

    def __init__(self, code=None, *, path=None):
        if code is not None or not isinstance(path, str):
            raise TypeError("RawModule takes `path`, as a str")
        if not Path(path).is_file():
            raise FileNotFoundError(path)
        self._ptx = Path(path).with_suffix(".ptx").read_text()

    def get_function(self, name):
        return _RawKernel(_translated(self._ptx, name))


_translated = functools.cache(_launch.Kernel)


class _RawKernel:
    def __init__(self, kernel: _launch.Kernel):
        self._kernel = kernel
        self.name = kernel.name
        self.shared_size_bytes = kernel.static_shared_bytes

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not isinstance(args, tuple):
            raise TypeError(f"{self.name}: the arguments must be a tuple")
        for i, argument in enumerate(args):
            if not isinstance(argument, ndarray | np.generic):
                raise TypeError(f"{self.name}: argument {i} is a {type(argument)}, not a device array or NumPy scalar")
        arguments = [_array.unwrap(each, []) if isinstance(each, ndarray) else each for each in args]
        counts = machine.kernels[self.name] if machine.counting else None
        seed = (machine.seed << 32) + machine.launches
        self._kernel.launch(grid, block, arguments, shared_mem, order=machine.order, seed=seed, counts=counts)
        machine.launches += 1
        if counts is None:
            machine.kernels[self.name].launches += 1


# ---- Moving data ----


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    order = order or "K"
    if not isinstance(obj, ndarray) and hasattr(obj, "__cuda_array_interface__"):
        obj = _borrow(obj)
    elif isinstance(obj, list | tuple) and obj and all(isinstance(each, ndarray) for each in obj):
        obj = _array.call_function("stack", obj)

    if isinstance(obj, ndarray):
        values = np.array(obj._values, dtype, copy=copy, order=order, ndmin=ndmin)
        if obj.device != cuda.Device():
            if machine.launches > machine.finished_launches:
                raise RuntimeError("CuPy would copy between GPUs without waiting for the kernels of the source")
            return _array.copy_of(values)
        return _array.on_device(lambda _: values, (obj,), {})
    if copy is False:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    machine.syncs += bool(blocking)
    return _array.upload(np.array(obj, dtype, copy=None, order=order, ndmin=ndmin))


def _borrow(owner) -> ndarray:
    interface = owner.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise ValueError("CuPy currently does not support masked arrays.")
    if 0 in interface["shape"]:
        return ndarray(interface["shape"], interface["typestr"])
    layout = {key: interface.get(key) for key in ("shape", "typestr", "data", "strides")}
    holder = SimpleNamespace(__array_interface__={**layout, "version": 3}, owner=owner)
    return _array.view_of(np.asarray(holder), cuda.get_device_id())


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order, blocking=blocking)


def ascontiguousarray(a, dtype=None):
    return array(_on_device_already(a), dtype, None, "C", ndmin=1)


def asfortranarray(a, dtype=None):
    return array(_on_device_already(a), dtype, None, "F", ndmin=1)


def _on_device_already(a) -> ndarray:
    if not isinstance(a, ndarray):
        raise TypeError(f"expected a cupy.ndarray, not {type(a)}")
    return a


def from_dlpack(array, *, device=None, copy=None):
    device_type, device_id = array.__dlpack_device__()
    if device_type != _array.DLPACK_CUDA:
        raise TypeError("from_dlpack takes arrays that are on the GPU")
    capsule = _array.relabel(array.__dlpack__(stream=cuda.get_current_stream().ptr or 1), _array.DLPACK_CPU)
    values = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    return _array.copy_of(values) if copy else _array.view_of(values, device_id)


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    if hasattr(a, "__cuda_array_interface__"):
        return (a if isinstance(a, ndarray) else _borrow(a)).get(stream, order, out, blocking)
    if out is None:
        return np.asarray(a, order=order)
    out[...] = a
    return out


def get_array_module(*args):
    return sys.modules[__name__] if any(isinstance(each, ndarray) for each in args) else np


def get_default_memory_pool():
    return cuda.MemoryPool()


def is_available():
    return machine.n_devices > 0


# ---- Making arrays ----


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def full(shape, fill_value, dtype=None, order="C"):
    value = _array.unwrap(fill_value, [])
    return _filled(empty(shape, np.asarray(value).dtype if dtype is None else dtype, order), value)


def zeros(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 0)


def ones(shape, dtype=float, order="C"):
    return _filled(empty(shape, dtype, order), 1)


def empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    flags = _on_device_already(prototype).flags
    if order in "KA":
        order = "F" if flags.f_contiguous and not flags.c_contiguous else "C"
    return empty(prototype.shape if shape is None else shape, prototype.dtype if dtype is None else dtype, order)


def full_like(a, fill_value, dtype=None, order="K", subok=None, shape=None):
    return _filled(empty_like(a, dtype, order, subok, shape), _array.unwrap(fill_value, []))


def zeros_like(a, dtype=None, order="K", subok=None, shape=None):
    return full_like(a, 0, dtype, order, subok, shape)


def ones_like(a, dtype=None, order="K", subok=None, shape=None):
    return full_like(a, 1, dtype, order, subok, shape)


def _filled(target: ndarray, value) -> ndarray:
    target._values[...] = value
    return target


def arange(start, stop=None, step=1, dtype=None):
    start, stop = (0, start) if stop is None else (start, stop)
    return _array.copy_of(np.arange(start, stop, step, dtype=dtype))


def linspace(start, stop, num=50, endpoint=True, *, dtype=None):
    return _array.copy_of(np.linspace(start, stop, num, endpoint, dtype=dtype))
