"""Runs one job in this process: `python -m benchmarks.harness.worker JOB_JSON OUTPUT_PATH`."""

import json
import pickle
import signal
import statistics
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import memory
from benchmarks.harness.adapters import ADAPTERS, Adapter, ScikitLearn, Settings
from benchmarks.harness.plan import Job
from benchmarks.harness.results import write_json
from sample_data import tables

# Added to the limit of gpuforest's first calls, which may have kernels to compile.
COMPILE_SECONDS = 120
# Quick calls are repeated at least this long: a few samples of microseconds are mostly noise.
SAMPLING_SECONDS = 0.2


class Measurement:
    """Saves after every step, so that what was measured survives a crash or the time limit."""

    def __init__(self, job: Job, table: tables.Table, output: Path) -> None:
        self.job, self.table, self.output = job, table, output
        self.values: dict[str, Any] = {}
        n_rows, n_features = table.X_train.shape
        self.settings = Settings(job.trees, job.max_depth, job.threads, n_features, table.is_regression)
        self.adapter = ADAPTERS[job.library](self.settings)
        self.save(rows=n_rows, test_rows=len(table.X_test), features=n_features)

    def save(self, **values: Any) -> None:
        self.values.update(values)
        write_json(self.output, self.values)

    @contextmanager
    def limited(self, step: str, *, may_compile: bool = False) -> Iterator[None]:
        """Ends the process at the time limit. The alarm's default action does so even inside native code."""
        limit = self.job.time_limit + (COMPILE_SECONDS if may_compile and self.adapter.is_ours else 0)
        self.save(step=step, step_limit=limit)
        signal.setitimer(signal.ITIMER_REAL, limit)
        try:
            yield
        except Exception:
            if signal.getitimer(signal.ITIMER_REAL)[0] == 0:  # YDF catches the alarm, and raises an error for it.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGALRM)
            raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def fit(self) -> None:
        self.adapter.fit(self.table.X_train, self.table.y_train)

    def predict(self) -> None:
        self.predictions = self.adapter.predict(self.table.X_test)

    def time_calls(self, step: str, call: Callable[[], None], n_rows: int, *, always_repeat: bool) -> None:
        def timed(is_first: bool) -> float:
            if step == "fit":
                self.adapter.model = None  # Freeing the last forest is no part of fitting the next.
            with self.limited(step, may_compile=is_first):
                start = time.perf_counter()
                call()
                return time.perf_counter() - start

        job, first = self.job, timed(is_first=True)
        self.save(**{step: {"first": first, "warm": [], "seconds": first, "rows_per_second": n_rows / first}})
        if first > job.repeat_budget and not always_repeat:
            return
        warm = [timed(is_first=False)]
        while sum(warm) < job.repeat_budget and len(warm) < job.repeats * (1 if sum(warm) > SAMPLING_SECONDS else 10):
            warm.append(timed(is_first=False))
        median = statistics.median(warm)
        self.save(**{step: {"first": first, "warm": warm, "seconds": median, "rows_per_second": n_rows / median}})

    def time_one_row(self) -> None:
        call = self.adapter.predict if self.table.is_regression else self.adapter.predict_proba
        # Different rows each time, or one path through each tree would stay in the cache.
        rows = [self.table.X_test[i : i + 1] for i in range(min(len(self.table.X_test), 1000))]
        samples: list[float] = []
        with self.limited("one_row", may_compile=True):
            deadline = float("inf")
            while len(samples) <= self.job.repeats or time.perf_counter() < deadline:
                row = rows[len(samples) % len(rows)]
                start = time.perf_counter()
                call(row)
                samples.append(time.perf_counter() - start)
                if len(samples) == 1:
                    deadline = time.perf_counter() + min(SAMPLING_SECONDS, self.job.repeat_budget)
        median = statistics.median(samples[1:])
        self.save(one_row={"first": samples[0], "seconds": median, "rows_per_second": 1 / median})

    def load_code(self) -> None:
        """Fits a small forest, so that kernels and thread pools are in place before the one measured fit."""
        small = type(self.adapter)(self.settings._replace(trees=self.job.threads))
        with self.limited("setup", may_compile=True):
            small.fit(self.table.X_train[:2000], self.table.y_train[:2000])

    def cached_forest_path(self) -> Path | None:
        if self.job.model_cache is None:
            return None
        from sklearn import __version__

        job, table = self.job, self.table
        checksum = zlib.crc32(table.y_train, zlib.crc32(table.X_train))
        return Path(job.model_cache) / f"{table.name}-{checksum:x}-{job.trees}-{job.max_depth}-{__version__}.pickle"

    def cache_forest(self, adapter: Adapter) -> None:
        if type(adapter) is ScikitLearn and (path := self.cached_forest_path()) and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".partial").open("wb") as file:
                pickle.dump(adapter.model, file, protocol=5)
            path.with_suffix(".partial").replace(path)

    def scikit_learn_forest(self) -> Any:
        if (path := self.cached_forest_path()) and path.exists():
            with path.open("rb") as file:
                return pickle.load(file)
        source = ScikitLearn(self.settings)
        with self.limited("setup"):
            source.fit(self.table.X_train, self.table.y_train)
        self.cache_forest(source)
        return source.model


def measure_speed(run: Measurement) -> None:
    adapter, table = run.adapter, run.table
    if adapter.can_fit:
        run.time_calls("fit", run.fit, len(table.X_train), always_repeat=adapter.is_ours)
    else:
        adapter.adopt(run.scikit_learn_forest())
    # Several libraries build their inference tables in the first call, so it never stands for a warm one.
    run.time_calls("predict", run.predict, len(table.X_test), always_repeat=True)
    if table.is_regression:
        run.save(rmse=float(np.sqrt(np.mean(np.square(run.predictions - table.y_test, dtype=np.float64)))))
    else:
        run.save(accuracy=float(np.mean(run.predictions == table.y_test)))
    if run.job.part == "speed":
        run.time_one_row()
    if adapter.counts_nodes_quickly:
        run.save(nodes=adapter.n_nodes())
    run.cache_forest(adapter)


def measure_memory(run: Measurement) -> None:
    if memory.is_measurable():
        run.load_code()
    with run.limited("fit", may_compile=True):
        if memory.is_measurable():
            held, scratch = memory.held_and_scratch_bytes(run.fit)
            run.save(held_bytes=held, scratch_bytes=scratch)
        else:
            run.fit()
    run.save(allowance_bytes=memory.allowance_bytes(run.table.X_train, run.job.threads))
    with run.limited("size"):
        # In this order: counting makes scikit-learn-intelex attach a copy of its trees, which it would pickle.
        run.save(saved_bytes=run.adapter.saved_bytes())
        run.save(nodes=run.adapter.n_nodes())
    run.cache_forest(run.adapter)


def measure_stages(run: Measurement) -> None:
    from gpuforest_kernels.host.timing import record

    stages = {}
    for step, call in (("fit", run.fit), ("predict", run.predict)):
        with run.limited(f"{step} stages", may_compile=True):
            call()  # Unrecorded, because a first call loads kernels inside its stages.
            with record() as seconds:
                call()
        stages[step] = dict(seconds)
        run.save(stages=stages)


def measure_gpu_case(run: Measurement) -> None:
    measure_speed(run)
    if run.adapter.is_ours:
        measure_stages(run)


MEASURES = {
    "speed": measure_speed,
    "curves": measure_speed,
    "memory": measure_memory,
    "stages": measure_stages,
    "gpu": measure_gpu_case,
}


def load_table(job: Job) -> tables.Table:
    def scaled(n_rows: int) -> int:
        return max(round(n_rows * job.scale), 100)

    if job.table == "noisy":
        return tables.noisy(scaled(job.rows), job.features, job.classes, n_test=scaled(job.test_rows or job.rows // 4))
    name, *arrays, is_regression = tables.load(job.table)
    return tables.Table(name, *(array[: scaled(len(array))] for array in arrays), is_regression)


def main(job: Job, output: Path) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if job.preload:
        import_module(job.preload)
    try:
        table = load_table(job)
    except (FileNotFoundError, ImportError) as error:  # No file, or no pandas to read it with.
        write_json(output, {"status": "skipped", "reason": str(error)})
        return
    run = Measurement(job, table, output)
    MEASURES[job.part](run)
    write_json(output, {key: value for key, value in run.values.items() if key not in ("step", "step_limit")})


if __name__ == "__main__":
    main(Job(**json.loads(sys.argv[1])), Path(sys.argv[2]))
