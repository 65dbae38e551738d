"""Stands in for `cupy.cuda`. Work is done as soon as it is queued, so streams and events only count the waits."""

import ctypes
import time
from types import SimpleNamespace

from .fake_machine import POISON, OutOfMemoryError, machine
from .launch import MAX_BLOCK_SIZE, MAX_GRID, MAX_SHARED_BYTES

NO_DEVICE, INVALID_DEVICE = 100, 101


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status
        known = {NO_DEVICE: "cudaErrorNoDevice: no CUDA-capable device is detected"}
        known[INVALID_DEVICE] = "cudaErrorInvalidDevice: invalid device ordinal"
        super().__init__(known.get(status, f"CUDA error {status}"))


_device_stack = [0]


def _device_count() -> int:
    if machine.n_devices == 0:
        raise CUDARuntimeError(NO_DEVICE)
    return machine.n_devices


def get_device_id() -> int:
    _device_count()
    return _device_stack[-1]


def _synchronize() -> None:
    machine.syncs += 1
    machine.finished_launches = machine.launches


def _device_properties(device: int) -> dict:
    memory = Device(device).mem_info[1]
    return {"name": b"PTX runner", "major": 9, "minor": 0, "totalGlobalMem": memory, "multiProcessorCount": 4}


class Device:
    def __init__(self, device=None):
        self.id = get_device_id() if device is None else int(device)

    def _check(self) -> None:
        if not 0 <= self.id < _device_count():
            raise CUDARuntimeError(INVALID_DEVICE)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        self._check()
        _device_stack.append(self.id)
        return self

    def __exit__(self, *exception):
        _device_stack.pop()

    def use(self):
        self._check()
        _device_stack[-1] = self.id
        return self

    def synchronize(self):
        _synchronize()

    @property
    def compute_capability(self) -> str:
        self._check()
        return machine.capability

    @property
    def mem_info(self) -> tuple[int, int]:
        self._check()
        return max(machine.capacity - machine.live_bytes, 0), machine.capacity

    @property
    def attributes(self) -> dict[str, int]:
        self._check()
        return {
            "MultiProcessorCount": 4,  # few, so that grids sized to fill the device stay quick and have to loop
            "MaxThreadsPerMultiProcessor": 2048,
            "MaxThreadsPerBlock": MAX_BLOCK_SIZE,
            "MaxSharedMemoryPerBlock": MAX_SHARED_BYTES,
            "MaxSharedMemoryPerMultiprocessor": 228 * 1024,
            "MaxGridDimX": MAX_GRID[0],
            "MaxGridDimY": MAX_GRID[1],
            "L2CacheSize": 50 * 2**20,
            "WarpSize": 32,
        }


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._is_timed = not disable_timing
        self._time = None

    def record(self, stream=None):
        self._time = time.perf_counter() if self._is_timed else None

    def synchronize(self):
        machine.syncs += 1


def get_elapsed_time(start_event, end_event) -> float:
    if start_event._time is None or end_event._time is None:
        raise CUDARuntimeError(400)  # an invalid handle: never recorded, or made without timing
    return 1000 * (end_event._time - start_event._time)


class Stream:
    done = True
    null: "Stream"

    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        _stream_stack.append(self)
        return self

    def __exit__(self, *exception):
        _stream_stack.pop()

    def use(self):
        _stream_stack[-1] = self
        return self

    def synchronize(self):
        _synchronize()

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, not {type(event).__name__}")


Stream.null = Stream(null=True)
_stream_stack = [Stream.null]


def get_current_stream(device_id=-1) -> Stream:
    return _stream_stack[-1]


class PinnedMemoryPointer(bytearray):
    @property
    def ptr(self) -> int:
        return ctypes.addressof(ctypes.c_char.from_buffer(self)) if len(self) else 0

    def size(self) -> int:
        return len(self)


def alloc_pinned_memory(size) -> PinnedMemoryPointer:
    """Like CuPy's pool, gives more than was asked for, so `np.frombuffer` needs its `count`."""
    n_bytes = max(512, 1 << (int(size) - 1).bit_length()) if size else 0
    return PinnedMemoryPointer(bytes([POISON]) * n_bytes)


class MemoryPool:
    """Holds no spare blocks: freed memory goes straight back to the device."""

    def used_bytes(self) -> int:
        return machine.live_bytes

    def total_bytes(self) -> int:
        return machine.live_bytes

    def free_bytes(self) -> int:
        return 0

    def get_limit(self) -> int:
        return 0

    def free_all_blocks(self, stream=None) -> None:
        pass


memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=_device_count,
    getDevice=get_device_id,
    getDeviceProperties=_device_properties,
    deviceSynchronize=_synchronize,
    memGetInfo=lambda: Device().mem_info,
    driverGetVersion=lambda: 13000,
    runtimeGetVersion=lambda: 13000,
)
