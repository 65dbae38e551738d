"""What each CUDA kernel costs in one fit and one prediction on the noisy table.

On a GPU that is its time. With --runner it is counts from the PTX runner, which are not times: they show which term
is largest. Registers and static shared memory come from the loaded cubins either way.
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from sample_data.tables import noisy

CASES = ("two-classes", "regression", "26-classes", "784-features", "categories")
# How the kernels' names start that code the table, or predict.
NOT_GROWTH = ("write_", "make_keys", "walk_trees", "add_votes")


def resources(cubin: Path) -> dict[str, int]:
    """A kernel's registers, the bytes of its stack, which is where registers spill to, and its static shared bytes."""
    in_wheel = (path for entry in sys.path for path in Path(entry).glob("nvidia/*/bin/cuobjdump"))
    command = [next(in_wheel, "cuobjdump"), "-res-usage", cubin]
    report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    fields = {"registers": "REG", "stack": "STACK", "shared": "SHARED"}
    return {name: max(map(int, re.findall(rf"\b{field}:(\d+)", report))) for name, field in fields.items()}


def time_kernels(job: Callable[[], Any]) -> dict[str, dict[str, float]]:
    import cupy

    from gpuforest_kernels.cuda.runtime import Kernel

    events, launch = defaultdict(list), Kernel.__call__

    def timed(kernel: Kernel, blocks: int, *arguments: Any, **options: Any) -> None:
        if blocks:
            stream = cupy.cuda.get_current_stream()
            before = stream.record()
            launch(kernel, blocks, *arguments, **options)
            events[kernel.function.__name__].append((before, stream.record()))

    job()
    with mock.patch.object(Kernel, "__call__", timed):
        job()
    cupy.cuda.Device().synchronize()
    return {
        name: {"ms": round(sum(cupy.cuda.get_elapsed_time(*pair) for pair in pairs), 3), "launches": len(pairs)}
        for name, pairs in events.items()
    }


def count_kernels(job: Callable[[], Any]) -> dict[str, dict[str, float]]:
    from tests.ptx.fake_cupy import machine

    machine.counting, machine.capacity = True, 1 << 34
    job()
    print(f"{machine.launches} launches, {machine.syncs} host syncs,", end=" ")
    print(f"{machine.bytes_to_device:,} bytes to the device, {machine.bytes_to_host:,} to the host")
    growing = [counts for name, counts in machine.kernels.items() if not name.startswith(NOT_GROWTH)]
    instructions, sectors = (sum(getattr(each, name) for each in growing) for name in ("warp_instructions", "sectors"))
    print(f"Growing the trees took {instructions:,} warp instructions and {sectors:,} sectors.\n")
    return {
        name: {
            "warp instructions": counts.warp_instructions,
            "active lanes": round(counts.active_share, 2),
            "sectors": counts.sectors,
            "global atomics": counts.global_atomics,
            "launches": counts.launches,
        }
        for name, counts in machine.kernels.items()
    }


def fit_and_predict(case: str, n_rows: int, **settings: Any) -> Callable[[], Any]:
    from gpuforest import RandomForestClassifier, RandomForestRegressor

    table = noisy(n_rows, 784 if case == "784-features" else 28, 26 if case == "26-classes" else 2, n_test=n_rows // 2)
    X, y, X_test = table.X_train, table.y_train, table.X_test
    forest = (RandomForestRegressor if case == "regression" else RandomForestClassifier)(device="cuda", **settings)
    if case == "regression":
        y = y + X[:, 1] + X[:, 5] * X[:, 9]
    if case == "categories":
        for rows in (X, X_test):
            rows[:, 1] = np.rint(100 * np.abs(rows[:, 1]))
        forest.set_params(categorical_features=[1, 3])
    return lambda: forest.fit(X, y).predict(X_test)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check.kernels", description=__doc__)
    parser.add_argument("--case", choices=CASES, default=CASES[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--max-depth", type=int)
    parser.add_argument("--runner", action="store_true", help="count on the PTX runner")
    parser.add_argument("--preload", metavar="MODULE", help="import this first, such as a stand-in for the GPU")
    parser.add_argument("--output", type=Path, help="also write the table here, as JSON")
    options = parser.parse_args(argv)
    if options.runner or options.preload:
        importlib.import_module(options.preload or "tests.ptx.stand_in")

    from gpuforest_kernels.cuda import runtime

    settings = {"n_estimators": options.trees, "max_depth": options.max_depth, "random_state": 0}
    rows = (count_kernels if options.runner else time_kernels)(fit_and_predict(options.case, options.rows, **settings))
    for kernel in runtime.KERNELS:
        if kernel.function.__name__ in rows:
            cubin = kernel.cubin(*next(iter(kernel.loaded))[1:])
            rows[kernel.function.__name__].update(resources(cubin))
    rows = dict(sorted(rows.items(), key=lambda row: -next(iter(row[1].values()))))
    columns = list(next(iter(rows.values())))
    print(f"| kernel | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| `{name}` | {' | '.join(f'{row[column]:,}' for column in columns)} |")
    if options.output:
        options.output.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
