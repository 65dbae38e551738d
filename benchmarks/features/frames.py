"""Fit times straight from data frames with strings and gaps, beside the peers that take the same frame.

Of the suite's peers only YDF does; the others need the strings encoded first.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

from benchmarks.harness.results import usable_cores
from benchmarks.harness.timing import fastest
from sample_data.tables import load_frame

TABLES = ("mushroom", "adult", "bank", "flights")


def fit_ours(frame: Any, labels: Any, regression: bool) -> None:
    from gpuforest import RandomForestClassifier, RandomForestRegressor

    (RandomForestRegressor if regression else RandomForestClassifier)(device="cpu", random_state=0).fit(frame, labels)


def fit_ydf(frame: Any, regression: bool) -> None:
    import ydf

    n_features = frame.shape[1] - 1
    ydf.RandomForestLearner(
        label="target",
        task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
        num_trees=100,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=n_features if regression else int(n_features**0.5),
        compute_oob_performances=False,
        num_threads=usable_cores(),
    ).train(frame, verbose=0)


def main(argv: Sequence[str] | None = None) -> None:
    import polars

    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.frames", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--most-rows", type=int, help="use only so many training rows")
    options = parser.parse_args(argv)
    print("| table | rows | from pandas | from Polars | YDF, from pandas | speed-up |\n|---|---:|---:|---:|---:|---:|")
    for name in options.tables:
        frame, labels, train, _ = load_frame(name)
        frame, labels = frame.iloc[train[: options.most_rows]], labels[train[: options.most_rows]]
        regression = name == "flights"
        fit_ours(frame[:100], labels[:100], regression)
        ours = [fastest(partial(fit_ours, each, labels, regression)) for each in (frame, polars.from_pandas(frame))]
        peer = fastest(partial(fit_ydf, frame.assign(target=labels), regression))
        times = " | ".join(f"{seconds:.3g} s" for seconds in (*ours, peer))
        print(f"| {name} | {len(frame):,} | {times} | {peer / max(ours):.1f}x |", flush=True)


if __name__ == "__main__":
    main()
