"""Predicting from a memory map into another, and fitting on one: the time, and the memory beyond the maps."""

import argparse
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from benchmarks.harness.formats import duration, markdown_table, megabytes, quantity
from benchmarks.harness.memory import settled_bytes, status_bytes
from sample_data import tables

BANDS, FEATURES, TRAINING_PIXELS = 12, 28, 20_000
PART_ROWS = 1_000_000
SAMPLE_SECONDS = 0.002


def measure(name: str, n_rows: int, call: Callable[[], object]) -> list[str]:
    """The system's peak counts a map's cached pages too, so a thread samples the other memory."""
    settled_bytes()
    seen, done = [status_bytes("RssAnon")], threading.Event()

    def watch() -> None:
        while not done.wait(SAMPLE_SECONDS):
            seen.append(status_bytes("RssAnon"))

    (watcher := threading.Thread(target=watch)).start()
    began = time.perf_counter()
    try:
        call()
    finally:
        seconds = time.perf_counter() - began
        done.set()
        watcher.join()
    return [name, duration(seconds), quantity(n_rows / seconds), megabytes(max(seen) - seen[0])]


def predicting(folder: Path, n_rows: int, device: str) -> list[list[str]]:
    from gpuforest import RandomForestClassifier

    random, pixels = np.random.default_rng(0), open_memmap(folder / "pixels.npy", "w+", np.uint16, (n_rows, BANDS))
    for first in range(0, n_rows, PART_ROWS):
        part = pixels[first : first + PART_ROWS]
        part[:] = random.integers(0, 4096, part.shape, np.uint16)
    sample = np.array(pixels[:TRAINING_PIXELS])
    covers = np.digitize(sample[:, :4] @ [1, -1, 0.5, -0.5], [-2000, -700, 0, 700, 2000])
    forest = RandomForestClassifier(device=device, random_state=0).fit(sample, covers)
    forest.predict(sample)
    pixels.flush()
    mapped, out = np.load(folder / "pixels.npy", "r"), open_memmap(folder / "covers.npy", "w+", np.uint8, (n_rows,))
    held = np.array(mapped[: n_rows // 10])
    rows = [
        measure(f"predict {n_rows:,} x {BANDS} uint16, map to map", n_rows, lambda: forest.predict(mapped, out=out)),
        measure("a tenth of it, in memory", len(held), lambda: forest.predict(held)),
    ]
    np.testing.assert_array_equal(out[:TRAINING_PIXELS], forest.predict(sample))
    return rows


def fitting(folder: Path, n_rows: int, device: str) -> list[list[str]]:
    from gpuforest import RandomForestClassifier

    table = tables.noisy(n_rows, FEATURES, n_test=1)
    np.save(folder / "table.npy", table.X_train)
    forest, y = RandomForestClassifier(20, max_depth=16, device=device, random_state=0), table.y_train
    forest.fit(table.X_train[:100_000], y[:100_000])
    mapped, name = np.load(folder / "table.npy", "r"), f"fit {n_rows:,} x {FEATURES} float32, from a map"
    return [
        measure(name, n_rows, lambda: forest.fit(mapped, y)),
        measure("the same, in memory", n_rows, lambda: forest.fit(table.X_train, y)),
    ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.streaming", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="of 50 million rows to predict and 10 million to fit")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        rows = predicting(Path(folder), int(50_000_000 * options.scale), options.device)
        rows += fitting(Path(folder), int(10_000_000 * options.scale), options.device)
    print(markdown_table(["job", "time", "rows/s", "working memory"], rows))


if __name__ == "__main__":
    main()
