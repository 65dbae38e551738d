"""Fingerprints of the kernel sources, which key every cache of compiled code.

Numba checks only the file of the function it caches, and would serve stale code after a rule elsewhere changed.
"""

import hashlib
import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
RELATIVE_IMPORT = re.compile(r"^from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _read(path: Path) -> tuple[bytes, list[Path]]:
    """A module's hash, and the modules that it imports. A back end's `__init__` holds no code, so is not among them."""
    text, imported = path.read_text(encoding="utf-8"), []
    for dots, module, names in RELATIVE_IMPORT.findall(text):
        stem = path.parents[len(dots) - 1].joinpath(*module.split("."))
        imported += (
            [stem / f"{name}.py" for name in re.findall(r"\w+", names)] if stem.is_dir() else [Path(f"{stem}.py")]
        )
    return hashlib.sha256(text.encode()).digest(), [each for each in imported if each.is_file()]


def sources_of(module: str) -> set[Path]:
    """The files whose text can change what a module's kernels compile to."""
    found, waiting = {ROOT / "rules" / "__init__.py"}, [ROOT.joinpath(*module.split(".")[1:]).with_suffix(".py")]
    # A kernel gets its objective as an argument, so its imports do not show which.
    waiting += (ROOT / "objectives").glob("*.py")
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += _read(path)[1]
    return found


@cache
def fingerprint(module: str) -> str:
    return hashlib.sha256(b"".join(sorted(_read(path)[0] for path in sources_of(module)))).hexdigest()[:12]
