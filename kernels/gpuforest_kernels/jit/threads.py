"""Running kernels on threads. They release the GIL, since Numba's `parallel=True` loses writes to a bundle's arrays."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise


def in_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], n_threads: int, on_exit: Callable[[], None] | None = None
) -> Iterator[Result]:
    """`map` on threads that end with the call, so that a later fork is safe. `on_exit` can hurry running tasks."""
    tasks = list(tasks)
    if min(n_threads, len(tasks)) <= 1 and on_exit is None:
        yield from map(function, tasks)
        return
    pool = ThreadPoolExecutor(n_threads, "gpuforest")
    try:
        yield from pool.map(function, tasks)
    finally:
        if on_exit is not None:
            on_exit()
        pool.shutdown(cancel_futures=True)


def share_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], n_threads: int
) -> list[Result]:
    """As `in_threads`, for short tasks. The caller is one of the threads, which spares starting one and being woken."""
    tasks = list(tasks)
    if min(n_threads, len(tasks)) <= 1:
        return list(map(function, tasks))
    pool = ThreadPoolExecutor(n_threads - 1, "gpuforest")
    try:
        futures = [pool.submit(function, task) for task in tasks[:-1]]
        own = {len(futures): function(tasks[-1])}
        for place in reversed(range(len(futures))):
            if futures[place].cancel():
                own[place] = function(tasks[place])
        return [own[place] if place in own else futures[place].result() for place in range(len(tasks))]
    finally:
        pool.shutdown(cancel_futures=True)


def spans(total: int, longest: int, n_threads: int = 1) -> list[tuple[int, int]]:
    """Cut `range(total)` into near-equal spans, as many as a multiple of the threads if there is more than one span."""
    count = -(-total // max(longest, 1))
    if count > 1:
        count = min(-(-count // n_threads) * n_threads, total)
    return [(total * part // count, total * (part + 1) // count) for part in range(count)]


def tapering_spans(total: int, shortest: int, longest: int, n_threads: int) -> list[tuple[int, int]]:
    """Cut `range(total)` into spans that get shorter towards the end, so that the threads finish together."""
    cuts = [0]
    while (length := min((total - cuts[-1]) // (2 * n_threads), longest)) > shortest:
        cuts.append(cuts[-1] + length)
    rest = [(cuts[-1] + first, cuts[-1] + end) for first, end in spans(total - cuts[-1], shortest, n_threads)]
    return [*pairwise(cuts), *rest]
