"""Timing a call on a noisy machine."""

import time
from collections.abc import Callable
from typing import Any


def seconds_of(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def fastest(call: Callable[[], Any], seconds: float = 2.0) -> float:
    """The least time of a call that is made once, and then again until `seconds` have passed."""
    times = [seconds_of(call)]
    while sum(times) < seconds:
        times.append(seconds_of(call))
    return min(times)
