"""Starts each job's process and turns whatever happens to it into a record."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import memory
from benchmarks.harness.adapters import ADAPTERS
from benchmarks.harness.plan import Job
from benchmarks.harness.results import PROJECT_ROOT, Record

# Covers what the worker's own limits do not: imports, loading the table, leaving.
OVERHEAD_SECONDS = 600
STARTUP_SCRIPT = """
from sklearn.datasets import load_digits
from {module} import RandomForestClassifier
X, y = load_digits(return_X_y=True)
RandomForestClassifier(n_estimators={trees}, random_state=0, **{options}).fit(X, y).predict(X)
"""


def run_job(job: Job) -> Record:
    identity = {key: getattr(job, key) for key in ("part", "case", "library", "trees", "max_depth", "threads")}
    with tempfile.TemporaryDirectory() as folder:
        try:
            outcome = (_time_new_process if job.part == "startup" else _run_worker)(job, Path(folder))
        except subprocess.TimeoutExpired as error:
            outcome = {"status": "timeout", "step": "process", "step_limit": error.timeout}
        except subprocess.CalledProcessError as error:
            outcome = _failure(error.returncode, error.stderr)
    return {**identity, "status": "ok", **outcome}


def _run_worker(job: Job, folder: Path) -> Record:
    output = folder / "record.json"
    process = _python(
        ["-m", "benchmarks.harness.worker", json.dumps(asdict(job)), str(output)],
        job,
        # A worker ended by its time limit cannot remove its temporary files.
        {"TMPDIR": str(folder), **(memory.PROMPT_FREE_ENVIRONMENT if job.part == "memory" else {})},
        timeout=OVERHEAD_SECONDS + 10 * job.time_limit + 2 * job.repeat_budget,
    )
    values = json.loads(output.read_text()) if output.exists() else {}
    if process.returncode == -signal.SIGALRM:
        return {**values, "status": "timeout"}
    return {**values, **_failure(process.returncode, process.stderr)} if process.returncode else values


def _time_new_process(job: Job, folder: Path) -> Record:
    """Import, fit and predict on digits. The first run starts with no compiled kernels and leaves them cached."""
    adapter = ADAPTERS[job.library]
    options = {"n_jobs": job.threads, **({"device": "cpu"} if adapter.is_ours else {})}
    script = STARTUP_SCRIPT.format(module=adapter.module, trees=job.trees, options=options)
    samples, messages = [], []
    for _ in range(1 + job.repeats):
        start = time.perf_counter()
        process = _python(["-c", script], job, {"NUMBA_CACHE_DIR": str(folder)}, OVERHEAD_SECONDS)
        samples.append(time.perf_counter() - start)
        process.check_returncode()
        messages.append((process.stdout + process.stderr).strip())
    first, *warm = samples
    return {"process": {"first": first, "warm": warm, "seconds": statistics.median(warm)}, "notice": messages[0]}


def _python(
    arguments: list[str], job: Job, variables: dict[str, str], timeout: float
) -> subprocess.CompletedProcess[str]:
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PROJECT_ROOT)]))
    threads = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(job.threads))
    environment = {**os.environ, "PYTHONPATH": search_path, **threads, **variables}
    command = [job.python, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", timeout=timeout)


def _failure(exit_code: int, stderr: str) -> Record:
    last_line = stderr.strip().rpartition("\n")[2]
    reason = last_line if exit_code > 0 and last_line else f"exit code {exit_code}"
    return {"status": "failed", "reason": reason, "stderr": stderr[-4000:]}
