"""The time to count and print a classification report, beside scikit-learn's `classification_report`."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.formats import duration, markdown_table, three_digits
from benchmarks.harness.timing import fastest

N_CLASSES = 10
NAMES = np.array([f"class {number}" for number in range(N_CLASSES)])
# Calls repeat for this long, and the fastest counts.
SECONDS = 2.0
# Text labels are this much fewer, because scikit-learn takes minutes on ten million of them.
TEXT_PART = 20


def containers() -> dict[str, Callable[[np.ndarray], Any]]:
    import pandas
    import polars

    return {
        "integers from 0": np.asarray,
        "large integers": lambda classes: classes * 10**9,
        "NumPy strings": NAMES.take,
        "string objects": NAMES.astype(object).take,
        "pandas strings": lambda classes: pandas.Series(NAMES.astype(object)[classes], dtype="string"),
        "pandas categories": lambda classes: pandas.Series(pandas.Categorical.from_codes(classes, NAMES)),
        "Polars strings": lambda classes: polars.Series(NAMES).gather(classes),
    }


def report_text(true: Any, predicted: Any) -> str:
    from gpuforest.metrics import ClassificationReport

    return str(ClassificationReport.from_labels(true, predicted))


def main(argv: Sequence[str] | None = None) -> None:
    from sklearn.metrics import classification_report

    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.reports", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--quick", action="store_true", help="2,000 rows, once each")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda times integers held on a GPU")
    options = parser.parse_args(argv)
    n_rows, seconds = (2000, 0.0) if options.quick else (options.rows, SECONDS)
    random = np.random.default_rng(0)
    true, other = random.integers(N_CLASSES, size=(2, n_rows))
    predicted, rows = np.where(random.random(n_rows) < 0.8, true, other), []
    for name, hold in containers().items():
        if options.device == "cuda" and "integers" not in name:
            continue
        count = n_rows if "integers" in name else n_rows // TEXT_PART
        on_host = held = hold(true[:count]), hold(predicted[:count])
        if options.device == "cuda":
            import cupy

            held = tuple(map(cupy.asarray, on_host))
        report_text(*held)  # compiles
        ours = fastest(partial(report_text, *held), seconds)
        theirs = fastest(partial(classification_report, *on_host, zero_division=np.nan), seconds)
        rows.append([name, f"{count:,}", duration(ours), duration(theirs), f"{three_digits(theirs / ours)}x"])
    print(markdown_table(["held as", "labels", f"gpuforest, {options.device}", "scikit-learn", "speed-up"], rows))


if __name__ == "__main__":
    main()
