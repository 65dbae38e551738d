"""The results file.

`setup` holds the hardware and the settings that all its records share. `runs` has an entry for each command
that wrote to it (date, commit, versions). `records` has one per job, whose `run` is an index into `runs`.
"""

import json
import os
import platform
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Results = dict[str, Any]

PROJECT_ROOT = Path(__file__).resolve().parents[2]
_PACKAGE_PREFIXES = (
    "gpuforest",
    "numpy",
    "numba",
    "cupy",
    "scikit-learn",
    "ydf",
    "fastforest",
    "opencv",
    "nvforest",
    "cuml",
)


def write_json(path: Path, content: object) -> None:
    """Replaces the file in one step, so that a killed process leaves the last whole version."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(content, indent=1) + "\n")
    partial.replace(path)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": usable_cores(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9),
        "gpu": _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").partition("\n")[0] or None,
    }


def begin_run(path: Path, setup: dict[str, Any], pythons: dict[str, str] | None = None) -> Results:
    """The results at `path`, or new ones, with an entry for this run. `pythons` names those that some libraries use."""
    results = json.loads(path.read_text()) if path.exists() else {"setup": setup, "runs": [], "records": []}
    if results.get("setup") != setup:
        raise ValueError(f"{path} was measured with {results.get('setup')}, not {setup}; choose another output file")
    versions = {package.name: package.version for package in metadata.distributions() if package.name}
    for library, python in (pythons or {}).items():
        versions[library] = _output_of(python, "-c", f"import importlib.metadata as m; print(m.version({library!r}))")
    run = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": _output_of("git", "describe", "--always", "--dirty") or None,
        "system": platform.platform(),
        "python": platform.python_version(),
        "versions": {name: versions[name] for name in sorted(versions) if name.startswith(_PACKAGE_PREFIXES)},
    }
    results["runs"].append(run)
    return results


def add_record(results: Results, record: Record) -> None:
    """Replaces the same job's earlier record, unless this one was skipped."""
    record = {**record, "run": len(results["runs"]) - 1}
    for i, earlier in enumerate(results["records"]):
        if all(earlier[key] == record[key] for key in ("part", "case", "library")):
            if record["status"] != "skipped":
                results["records"][i] = record
            return
    results["records"].append(record)


def _output_of(*command: str) -> str:
    try:
        return subprocess.check_output(command, cwd=PROJECT_ROOT, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return ""
