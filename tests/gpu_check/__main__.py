"""The GPU check: parity tests, compute-sanitizer, a time per kernel and the GPU benchmarks.

It needs no network. Each step is a process with a time limit and a log; the check goes on after a failure, rewrites
summary.txt after each step, and prints it last. Kernels are compiled first, so that no other step waits for them.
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

ROOT = Path(__file__).parents[2]
# Nsight Compute replays each launch many times, and needs access to the counters.
OPTIONAL = ("nsight",)


class Step(NamedTuple):
    name: str
    seconds: float
    command: list[str] | str  # or why it is skipped


def steps(folder: Path, rehearse: bool) -> list[Step]:
    python = [sys.executable, "-m"]
    stand_in = ["--preload", "tests.ptx.stand_in"] if rehearse else []
    kernels = [*python, "tests.gpu_check.kernels", *stand_in, *(["--rows", "3000", "--trees", "2"] if rehearse else [])]
    suite = [*python, "benchmarks", "--parts", "gpu", "--output", str(folder / "gpu.json"), *stand_in]
    suite += ["--scale", "0.0005", "--trees", "2"] if rehearse else []
    parity = [*python, "tests.gpu_check.parity", *stand_in]
    on_gpu = ["--device", "cuda", *stand_in]
    importance = [*python, "benchmarks.features.importance", *on_gpu, "--no-peer", "--tables", "covertype", "wide"]
    proximity = [*python, "benchmarks.features.proximity", *on_gpu, "--check", "--no-peers"]
    explain = [*python, "benchmarks.features.explain", *on_gpu, "--no-peers", "--tables"]
    explain += ["tiny", "--trees", "1", "--training-rows", "40"] if rehearse else ["california", "bank", "letter"]
    explain += ["--parts", "shap", "dependence"] if rehearse else []
    uncertainty = [*python, "benchmarks.features.uncertainty", *on_gpu, "--no-peer", "--parts", "agreement"]
    nsight = ["--clock-control", "none", "--kernel-name", "regex:split_|_large|walk_", "--launch-count", "200"]
    nsight += ["--set", "detailed", "--force-overwrite", "--export", str(folder / "nsight")]

    def under(tool: str, *arguments: str) -> list[str] | str:
        if rehearse:
            return f"{tool} needs a real GPU"
        return [tool, *arguments] if shutil.which(tool) else f"{tool} is not on the PATH"

    def sanitized(tool: str) -> list[str] | str:
        return under("compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *parity, "--quick")

    return [
        Step("compile", 900, "kernels compile as they are used" if rehearse else [*python, "gpuforest", "--compile"]),
        Step("parity", 120, [*parity, *(["--quick"] if rehearse else [])]),
        Step("benchmarks", 90, [*suite, "--libraries", "gpuforest-cuda"]),
        Step("kernels-depth-16", 30, [*kernels, "--max-depth", "16"]),
        Step("kernels-fully-grown", 30, kernels),
        Step("importance", 45, [*importance, *(["--quick"] if rehearse else [])]),
        Step("proximity", 90, [*proximity, *(["--rows", "400", "--trees", "2"] if rehearse else [])]),
        Step("explain", 120, explain),
        Step("uncertainty", 60, [*uncertainty, *(["--quick"] if rehearse else ["quantiles"])]),
        Step("memcheck", 90, sanitized("memcheck")),
        Step("racecheck", 180, sanitized("racecheck")),
        Step("baselines", 300, [*suite, "--libraries", "cuml", "scikit-learn", "--time-limit", "55"]),
        Step("nsight", 300, under("ncu", *nsight, *kernels, "--trees", "20", "--max-depth", "16")),
        Step("report", 15, [*python, "benchmarks.harness.report", str(folder / "gpu.json")]),
    ]


def run(step: Step, log: Path) -> str:
    if isinstance(step.command, str):
        return f"skipped: {step.command}"
    paths = os.pathsep.join([str(ROOT), str(ROOT / "kernels"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            return "passed" if process.wait(step.seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return "FAILED: out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the logs, the JSON results and summary.txt")
    parser.add_argument("--rehearse", action="store_true", help="run on the PTX runner, at small sizes")
    names = [step.name for step in steps(ROOT, False)]
    usual = [name for name in names if name not in OPTIONAL]
    parser.add_argument("--steps", nargs="+", choices=names, default=usual, help=f"default: all but {OPTIONAL[0]}")
    options = parser.parse_args(argv)
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    plan = [step for step in steps(folder, options.rehearse) if step.name in options.steps]
    lines = ["A rehearsal on the PTX runner: its times mean nothing."] if options.rehearse else []
    logs = []
    for step in plan:
        began, log = time.monotonic(), folder / "step.log"
        log.write_text("")
        outcome = run(step, log)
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
