"""The parity tests' problems and comparisons as a plain program, for a GPU host that lacks the test libraries."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence

from tests.reference.parity import EDGES, assert_same_forest, every_size_class
from tests.reference.problems import OPTIONS, Problem, random_problem


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check.parity", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only enough to launch every kernel, for a sanitizer")
    parser.add_argument("--preload", metavar="MODULE", help="import this first, such as a stand-in for the GPU")
    options = parser.parse_args(argv)
    if options.preload:
        importlib.import_module(options.preload)
    from gpuforest_kernels import cuda

    problems = [every_size_class(0), every_size_class(3)]
    if not options.quick:
        problems += [*EDGES.values(), Problem(300_000, ("normal",) * 8, n_trees=8, missing_share=0.01)]
        problems += [random_problem(seed, (2, 33, 300, 3000, 20_000), {}) for seed in range(150)]
        problems += [random_problem(seed, (33, 300, 20_000), fixed) for fixed in OPTIONS.values() for seed in range(10)]
    failures = 0
    for problem in problems:
        try:
            assert_same_forest(problem, cuda, max_surrogates=int(problem.seed % 3 == 0))
        except Exception:
            failures += 1
            print(f"FAILED {problem}\n{traceback.format_exc(-3 if failures > 1 else None)}", flush=True)
            if failures == 5:
                break
    print(f"{failures} failed" if failures else f"All {len(problems)} forests equal the CPU's.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
