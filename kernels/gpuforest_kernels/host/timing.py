"""Wall time by stage, for the benchmarks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


@contextmanager
def record() -> Iterator[dict[str, float]]:
    """Collect the seconds of each stage that this thread runs inside the block."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    if (seconds := _seconds.get()) is not None:
        seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - began
