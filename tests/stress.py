"""Far more generated tables than the tests have time for: `python -m tests.stress [tables]`.

Each CPU forest must equal the reference forest, and every tenth the CUDA back end's too.
"""

import sys
import traceback

from tests.kernels.test_reference import check
from tests.reference.parity import assert_same_forest
from tests.reference.problems import random_problem
from tests.support import fixtures

SIZES = (1, 2, 3, 5, 16, 17, 31, 32, 33, 64, 65, 129, 300)


def main(n_tables):
    fixtures.fake_cupy.machine.n_devices, fixtures.fake_cupy.machine.order = 1, "shuffle"
    from gpuforest_kernels import cuda

    failures = 0
    for seed in range(n_tables):
        problem = random_problem(seed, (600, 1500) if seed % 100 == 0 else SIZES, {})
        try:
            check(problem)
            if seed % 10 == 0:
                assert_same_forest(problem, cuda, max_surrogates=seed % 3)
        except Exception:
            failures += 1
            print(f"FAILED {problem}\n{traceback.format_exc(-2)}", flush=True)
    print(f"{failures} of {n_tables:,} tables failed.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000))
