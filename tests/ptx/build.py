"""Compile a translated kernel with the system's C compiler, keeping the results by content hash."""

import functools
import getpass
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# No contraction, so that floats round where the PTX says they do. Integers wrap and memory is untyped, as on a GPU.
FLAGS = ["-fPIC", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-fno-strict-aliasing", "-pipe", f"-I{HERE}"]
KERNEL_FLAGS = ["-O1", "-foptimize-sibling-calls", "-fno-asynchronous-unwind-tables", "-shared"]


def c_compiler() -> str | None:
    return shutil.which("gcc") or shutil.which("clang") or shutil.which("cc")


def cache_folder() -> Path:
    """Private to the user, because what is found there gets loaded as code."""
    folder = Path(os.environ.get("GPUFOREST_PTX_CACHE") or f"{tempfile.gettempdir()}/gpuforest-ptx-{getpass.getuser()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user; set GPUFOREST_PTX_CACHE to a folder of your own")
    return folder


@functools.cache
def headers() -> str:
    return "".join(path.read_text() for path in sorted(HERE.glob("*.h")))


def compile_once(source: str, options: list[str], suffix: str) -> Path:
    command = [c_compiler(), *FLAGS, "-x", "c", "-", "-x", "none", *options]
    digest = hashlib.sha256(repr((platform.machine(), command, headers(), source)).encode()).hexdigest()
    path = cache_folder() / (digest[:32] + suffix)
    if not path.exists():
        # Built aside and renamed, so that a process that races this one never sees half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            result = subprocess.run([*command, "-o", draft], input=source, text=True, capture_output=True)
            if result.returncode:
                raise RuntimeError(f"the C compiler failed:\n{result.stderr[:4000]}")
            draft.replace(path)
    return path


def build_library(source: str, counting: bool) -> Path:
    runtime = compile_once((HERE / "runtime.c").read_text(), ["-O3", "-c"], ".o")
    return compile_once(source, [*KERNEL_FLAGS, *(["-DCOUNTING"] if counting else []), str(runtime), "-lm"], ".so")
