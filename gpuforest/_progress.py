"""The progress bar of long calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Advance = Callable[[int], Any]


@contextmanager
def progress_bar(verbose: int, total: int, unit: str, description: str) -> Iterator[Advance]:
    if not verbose:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, desc=description) as bar:
        yield bar.update
