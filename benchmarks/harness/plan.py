"""What the suite measures: its parts, each a list of jobs."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.harness.adapters import ADAPTERS
from sample_data.tables import NOISY_ROWS, PACKAGED_TABLES

PARTS = ("speed", "memory", "stages", "startup", "curves", "gpu")
DEFAULT_TABLES = (
    "letter",
    "adult",
    "california",
    "covertype",
    "flights",
    "fashion",
    "noisy",
    "wide",
    "tiny",
    *PACKAGED_TABLES,
)

CURVE_ROWS = 20_000
CURVES = {"rows": (2_000, 20_000, 200_000), "features": (7, 28, 112, 448), "classes": (2, 10, 100)}
# The first also predicts: its test set is the 500,000 rows of the prediction target.
GPU_CASES = {
    "1M x 28, depth 16": {"rows": 1_000_000, "max_depth": 16, "test_rows": 500_000},
    "5M x 28, depth 16": {"rows": 5_000_000, "max_depth": 16, "test_rows": 100_000},
    "1M x 28, fully grown": {"rows": 1_000_000, "max_depth": None, "test_rows": 100_000},
}


@dataclass(frozen=True)
class Job:
    """One library on one case, run in a process of its own. `part`, `case` and `library` identify it."""

    part: str = "speed"
    case: str = ""
    library: str = ""
    table: str = "noisy"
    rows: int = NOISY_ROWS  # This and the next three shape the noisy table only.
    test_rows: int | None = None
    features: int = 28
    classes: int = 2
    scale: float = 1.0
    trees: int = 100
    max_depth: int | None = None
    threads: int = 1
    repeats: int = 3
    repeat_budget: float = 2.0
    time_limit: float = 60.0
    model_cache: str | None = None
    preload: str | None = None
    python: str = sys.executable


def default_libraries(part: str, available: Sequence[str]) -> list[str]:
    """The curves and GPU cases are too many or too large to run on every peer unasked."""
    if part == "curves":
        baseline = "scikit-learn-intelex" if "scikit-learn-intelex" in available else "scikit-learn"
        return [name for name in available if ADAPTERS[name].is_ours or name == baseline]
    if part == "gpu":
        on_gpu = [name for name in available if ADAPTERS[name].needs_gpu]
        return [*on_gpu, "scikit-learn"] if on_gpu else []
    return list(available)


def jobs(part: str, tables: Sequence[str], libraries: Sequence[str], template: Job) -> Iterator[Job]:
    for case in _cases(replace(template, part=part), tables):
        yield from (replace(case, library=library) for library in libraries if _takes_part(library, part))


def _cases(template: Job, tables: Sequence[str]) -> list[Job]:
    if template.part == "startup":
        return [replace(template, case="digits", table="digits")]
    if template.part == "gpu":
        return [replace(template, case=case, **shape) for case, shape in GPU_CASES.items()]
    if template.part == "curves":
        # Time is linear in trees, so a fifth of them shows the same shape sooner.
        base = replace(template, rows=CURVE_ROWS, trees=max(template.trees // 5, template.threads))
        threads = sorted({2**power for power in range(template.threads.bit_length())} | {template.threads})
        curves = {**CURVES, "threads": threads}
        return [replace(base, case=f"{axis}={x}", **{axis: x}) for axis, points in curves.items() for x in points]
    return [replace(template, case=table, table=table) for table in tables]


def _takes_part(library: str, part: str) -> bool:
    if part == "stages":
        return ADAPTERS[library].is_ours
    if part == "startup":
        return library in ("gpuforest-cpu", "scikit-learn")
    return part != "memory" or ADAPTERS[library].can_fit
