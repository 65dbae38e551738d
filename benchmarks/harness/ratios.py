"""How many times faster gpuforest is than the fastest peer."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.harness.adapters import ADAPTERS
from benchmarks.harness.formats import exceeded_limit, three_digits
from benchmarks.harness.results import Record


class Speedup(NamedTuple):
    ratio: float
    peer: str = ""
    is_lower_bound: bool = False  # Every peer reached its time limit.
    is_unsettled: bool = False  # A peer that its time limit stopped might have beaten the fastest finisher.

    def __str__(self) -> str:
        text = f"{'> ' * self.is_lower_bound}{three_digits(self.ratio)}x{'‡' * self.is_unsettled}"
        return f"{text} ({self.peer})" if self.peer else text


def speedup(case: dict[str, Record], library: str, step: str, approximate: bool = False) -> Speedup | None:
    """`case` maps each library to its record. The CPU path is compared with CPU peers only.

    The peers are those that grow the same kind of forest, or if `approximate` those that do not.
    """
    if step not in case.get(library, {}):
        return None
    ours = case[library][step]["seconds"]
    peers = {
        name: record
        for name, record in case.items()
        if not ADAPTERS[name].is_ours
        and ADAPTERS[name].approximates == approximate
        and (ADAPTERS[library].needs_gpu or not ADAPTERS[name].needs_gpu)
    }
    finished = [(record[step]["seconds"], name) for name, record in peers.items() if step in record]
    limits = [limit for record in peers.values() if (limit := exceeded_limit(record, step))]
    if finished:
        seconds, name = min(finished)
        # A peer stopped while fitting never reached its predictions.
        unmeasured = step != "fit" and any(peer["status"] == "timeout" and step not in peer for peer in peers.values())
        return Speedup(seconds / ours, name, is_unsettled=unmeasured or any(limit < seconds for limit in limits))
    return Speedup(min(limits) / ours, is_lower_bound=True) if limits else None


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    return Speedup(
        statistics.geometric_mean(one.ratio for one in speedups),
        is_lower_bound=any(one.is_lower_bound for one in speedups),
        is_unsettled=any(one.is_unsettled for one in speedups),
    )
