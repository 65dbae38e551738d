"""Stands in for `cupy.ndarray`: a NumPy array that never mixes with host arrays or turns into one unasked."""

import ctypes
import operator
from types import SimpleNamespace

import numpy as np

from .fake_cuda import Device, get_device_id
from .fake_functions import FUNCTIONS, METHODS, SYNCHRONIZING, UFUNCS, check_call
from .fake_machine import machine

DLPACK_CPU, DLPACK_CUDA = 1, 2


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is not None or strides is not None:
            raise NotImplementedError("the CuPy stand-in takes no memptr or strides; slice and view an array instead")
        shape = tuple(map(operator.index, shape)) if isinstance(shape, tuple | list) else (operator.index(shape),)
        self._device_id = get_device_id()
        self._values = machine.allocate(shape, np.dtype(dtype), order)

    shape = property(lambda self: self._values.shape)
    strides = property(lambda self: self._values.strides)
    dtype = property(lambda self: self._values.dtype)
    ndim = property(lambda self: self._values.ndim)
    size = property(lambda self: self._values.size)
    itemsize = property(lambda self: self._values.itemsize)
    nbytes = property(lambda self: self._values.nbytes)
    T = property(lambda self: view_of(self._values.T, self._device_id))
    device = property(lambda self: Device(self._device_id))

    @property
    def flags(self):
        flags = self._values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data if self.size else 0, device_id=self._device_id)

    @property
    def __cuda_array_interface__(self):
        return {**self._values.__array_interface__, "data": (self.data.ptr, False), "stream": 1, "version": 3}

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return relabel(self._values.__dlpack__(), DLPACK_CUDA)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        is_offered = method == "__call__" or (method == "at" and ufunc.__name__ in ("add", "maximum", "minimum"))
        if ufunc.__name__ not in UFUNCS or not is_offered:
            return NotImplemented
        if not set(keywords) <= {"out", "dtype", "casting"}:
            raise TypeError(f"Wrong arguments {keywords}")
        return on_device(getattr(ufunc, method), inputs, keywords)

    def __array_function__(self, function, types, arguments, keywords):
        if function.__name__ not in FUNCTIONS:
            return NotImplemented
        return call_function(function.__name__, *arguments, **keywords)

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(f"the CuPy stand-in has no ndarray.{name}; if CuPy does, add it to METHODS")

        def method(*arguments, **keywords):
            check_call(name, METHODS[name], arguments, keywords)
            machine.syncs += name in SYNCHRONIZING
            return on_device(getattr(np.ndarray, name), (self, *arguments), stable_if_sorting(name, keywords))

        return method

    def __getitem__(self, key):
        return on_device(lambda values: values[index_of(key)], (self,), {})

    def __setitem__(self, key, value):
        if isinstance(value, tuple):
            raise TypeError("Unsupported type <class 'tuple'>")
        unwrap(self, [])[index_of(key)] = unwrap(value, [])

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def get(self, stream=None, order="C", out=None, blocking=True):
        if out is None:
            out = np.empty_like(self._values, order=order)
        check_transfer(self, out)
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        out[...] = self._values
        machine.bytes_to_host += self.nbytes
        machine.syncs += bool(blocking)
        return out

    def set(self, arr, stream=None):
        check_transfer(self, arr)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._values[...] = arr
        machine.bytes_to_device += self.nbytes

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def tobytes(self, order="C"):
        return self.get().tobytes(order)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __format__(self, format_spec):
        return format(self.get(), format_spec)

    def __repr__(self):
        return repr(self._values)

    def __reduce__(self):
        return upload, (self.get(order="A"),)


def check_transfer(device_array: ndarray, host_array: np.ndarray) -> None:
    if not isinstance(host_array, np.ndarray):
        raise TypeError(f"expected a numpy.ndarray, not {type(host_array).__name__}")
    if host_array.dtype != device_array.dtype:
        raise TypeError(f"dtype mismatch: {host_array.dtype} on the host, {device_array.dtype} on the device")
    if host_array.shape != device_array.shape:
        raise ValueError(f"shape mismatch: {host_array.shape} on the host, {device_array.shape} on the device")


def view_of(values: np.ndarray, device_id: int) -> ndarray:
    """Wrap memory that is already on the device."""
    array = object.__new__(ndarray)
    array._values, array._device_id = values, device_id
    return array


def copy_of(values: np.ndarray | np.generic) -> ndarray:
    is_fortran = values.flags.f_contiguous and not values.flags.c_contiguous
    array = ndarray(values.shape, values.dtype.newbyteorder("="), order="F" if is_fortran else "C")
    array._values[...] = values
    return array


def upload(values: np.ndarray) -> ndarray:
    array = copy_of(values)
    machine.bytes_to_device += array.nbytes
    machine.pinned_by_uploads = max(machine.pinned_by_uploads, array.nbytes)
    return array


def unwrap(value, seen: list[ndarray]):
    """Replace device arrays by their NumPy arrays, noting them in `seen`. Refuses host data other than scalars."""
    if isinstance(value, ndarray):
        if value._device_id != get_device_id():
            raise ValueError(f"the array is on device {value._device_id}, but the current one is {get_device_id()}")
        seen.append(value)
        return value._values
    if isinstance(value, tuple) or (isinstance(value, list) and all(isinstance(each, ndarray) for each in value)):
        return tuple(unwrap(each, seen) for each in value)
    if isinstance(value, list | range) or (hasattr(value, "__array__") and not isinstance(value, np.generic | type)):
        raise TypeError(f"Unsupported type {type(value)}")
    return value


def on_device(function, arguments, keywords):
    """Call a NumPy function on device arrays. Its results, scalars included, are device arrays."""
    inputs: list[ndarray] = []
    arguments = unwrap(tuple(arguments), inputs)
    keywords = {name: unwrap(value, inputs) for name, value in keywords.items()}

    refuse_what_cupy_gets_wrong(function, inputs)

    def wrap(result):
        if result is None:
            return None
        if isinstance(result, tuple | list):
            return tuple(map(wrap, result))
        for array in inputs:
            if result is array._values:
                return array
        if any(np.may_share_memory(result, array._values) for array in inputs):
            return view_of(result, get_device_id())
        return copy_of(np.asarray(result))

    with np.errstate(all="ignore"):  # a GPU does not warn
        return wrap(function(*arguments, **keywords))


def refuse_what_cupy_gets_wrong(function, inputs: list[ndarray]) -> None:
    name = getattr(getattr(function, "__self__", function), "__name__", "")
    for values in (array._values for array in inputs if array.dtype.kind == "f"):
        if name in ("sort", "argsort", "unique") and (np.isnan(values) & np.signbit(values)).any():
            raise ValueError("CuPy's radix sort would put a NaN with the sign bit first")
        compares = name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
        if compares and values.dtype == np.float32 and ((values != 0) & (abs(values) < 2.0**-126)).any():
            raise ValueError("CuPy's kernels would take a float32 denormal for zero")


def stable_if_sorting(name: str, keywords: dict) -> dict:
    if name not in ("sort", "argsort"):
        return keywords
    if keywords.get("kind") not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")
    return {**keywords, "kind": "stable"}


def call_function(name: str, /, *arguments, **keywords):
    check_call(name, FUNCTIONS[name], arguments, keywords)
    machine.syncs += name in SYNCHRONIZING or (name == "where" and len(arguments) == 1)
    return on_device(getattr(np, name), arguments, stable_if_sorting(name, keywords))


def index_of(key) -> tuple:
    """CuPy does take host arrays as indices, by copying them over."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, np.ndarray | list):
            part = upload(np.asarray(part) if np.size(part) else np.empty(0, int))
        if isinstance(part, slice):
            bounds = (part.start, part.stop, part.step)
            part = slice(*(int(bound) if isinstance(bound, ndarray) else bound for bound in bounds))
        machine.syncs += isinstance(part, ndarray) and part.dtype == bool  # the result's size depends on the mask
        parts.append(unwrap(part, []))
    # With an ellipsis, NumPy too gives one element as a 0-d view.
    return tuple(parts) if any(part is Ellipsis for part in parts) else (*parts, ...)


def relabel(capsule, device_type: int):
    """Set the device of a DLPack capsule, so that NumPy refuses a device array as it would a real one."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = device_type
    return capsule
