"""Two costs that more cores cannot lower: the serial share of a fit, and the time to predict one served row."""

import argparse
import time
from collections.abc import Sequence
from functools import partial

from benchmarks.harness.formats import duration, markdown_table
from benchmarks.harness.timing import fastest
from sample_data.tables import load, load_frame

TABLES = ("letter", "adult", "california", "hotels")
SECONDS = 0.3


def measure(name: str, n_trees: int) -> list[str]:
    """The serial share is the calling thread's CPU time in a fit on two threads, over half of that of all threads."""
    from gpuforest import RandomForestClassifier, RandomForestRegressor

    table, (frame, labels, train, test) = load(name), load_frame(name)
    kind = RandomForestRegressor if table.is_regression else RandomForestClassifier
    forest = kind(n_trees, n_jobs=2, random_state=0, device="cpu").fit(table.X_train, table.y_train)
    own, whole = time.thread_time(), time.process_time()
    forest.fit(table.X_train, table.y_train)
    share = 2 * (time.thread_time() - own) / (time.process_time() - whole)
    times = [fastest(partial(forest.predict, table.X_test[:1]), SECONDS)]
    row = frame.iloc[test[:1]]
    forest.fit(frame.iloc[train], labels[train]).predict(row)
    times += [fastest(partial(forest.predict, each), SECONDS) for each in (row, row.to_dict("records"))]
    return [name, f"{share:.1%}", *map(duration, times)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.serving", description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args(argv)
    header = ["table", "serial share of a fit", "one row of an array", "of a pandas frame", "in a dict"]
    print(markdown_table(header, [measure(name, options.trees) for name in options.tables]))


if __name__ == "__main__":
    main()
