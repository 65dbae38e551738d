"""The GPU check: parity tests, compute-sanitizer, a time per kernel and the GPU benchmarks, in under eight minutes.

It needs no network. Each step is a process with a time limit and a log; the check goes on after a failure, rewrites
summary.txt after each step, and prints it last.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
TOTAL_SECONDS = 465


class Step(NamedTuple):
    name: str
    seconds: float
    command: list[str] | str  # or why it is skipped


def steps(folder: Path, rehearse: bool) -> list[Step]:
    """The most telling come first, in case time runs out."""
    python = [sys.executable, "-m"]
    stand_in = ["--preload", "tests.ptx.stand_in"] if rehearse else []
    kernels = [*python, "benchmarks.kernels", *stand_in, *(["--rows", "3000", "--trees", "2"] if rehearse else [])]
    suite = [*python, "benchmarks", "--parts", "gpu", "--output", str(folder / "gpu.json"), *stand_in]
    suite += ["--scale", "0.0005", "--trees", "2"] if rehearse else []
    parity = [*python, "benchmarks.parity", *stand_in]
    on_gpu = ["--device", "cuda", *stand_in]
    importance = [*python, "benchmarks.importance", *on_gpu, "--no-peer", "--tables", "covertype", "wide"]
    proximity = [*python, "benchmarks.proximity", *on_gpu, "--check", "--no-peers"]
    sanitizer = shutil.which("compute-sanitizer")
    no_sanitizer = "the runner checks bounds itself" if rehearse else None if sanitizer else "it is not on the PATH"

    def sanitized(tool: str) -> list[str] | str:
        return no_sanitizer or [str(sanitizer), "--tool", tool, "--error-exitcode", "1", *parity, "--quick"]

    return [
        Step("parity", 170, [*parity, *(["--quick"] if rehearse else [])]),
        Step("benchmarks", 90, [*suite, "--libraries", "gpuforest-cuda"]),
        Step("kernels-depth-16", 25, [*kernels, "--max-depth", "16", "--output", str(folder / "kernels-16.json")]),
        Step("kernels-fully-grown", 25, [*kernels, "--output", str(folder / "kernels-full.json")]),
        Step("importance", 45, [*importance, *(["--quick"] if rehearse else [])]),
        Step("proximity", 90, [*proximity, *(["--rows", "400", "--trees", "2"] if rehearse else [])]),
        Step("sanitizer-memcheck", 45, sanitized("memcheck")),
        Step("sanitizer-racecheck", 45, sanitized("racecheck")),
        Step("baselines", 200, [*suite, "--libraries", "cuml", "scikit-learn", "--time-limit", "55"]),
        Step("report", 15, [*python, "benchmarks.report", str(folder / "gpu.json")]),
    ]


def run(step: Step, log: Path, seconds: float) -> str:
    if isinstance(step.command, str):
        return f"skipped: {step.command}"
    paths = os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            return "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs, the JSON results and summary.txt")
    parser.add_argument("--rehearse", action="store_true", help="run on the PTX runner, at small sizes")
    options = parser.parse_args(argv)
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    deadline, plan = time.monotonic() + TOTAL_SECONDS, steps(folder, options.rehearse)
    lines = ["A rehearsal on the PTX runner: its times mean nothing."] if options.rehearse else []
    logs = []
    for step in plan:
        began, log = time.monotonic(), folder / "step.log"
        log.write_text("")
        reserve = 0 if step is plan[-1] else plan[-1].seconds
        outcome = run(step, log, max(min(step.seconds, deadline - reserve - began), 0))
        lines.append(f"{step.name:22} {time.monotonic() - began:4.0f} s  {outcome}")
        logs.append(f"==== {step.name} ====\n{log.read_text()}")
        print(logs[-1][-3000:], flush=True)
        log.unlink()
        (folder / "steps.log").write_text("\n".join(logs))
        (folder / "summary.txt").write_text("\n".join(lines) + "\n")
    print("==== summary ====", *lines, sep="\n")
    return int(any("FAILED" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
