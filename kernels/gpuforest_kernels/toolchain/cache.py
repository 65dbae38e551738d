"""The files of compiled kernels, for both devices.

A file's name tells all that went into it, so there is no index for processes to race over, and reading needs no right
to write. A file that is damaged counts as absent.
"""

import contextlib
import gc
import hashlib
import os
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from .sources import ROOT


def folders() -> list[Path]:
    """All are read, and the first that takes a file is written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(os.path.expanduser(chosen), "gpuforest")]  # a CI's settings pass through no shell
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [ROOT / "__pycache__" / "compiled", Path(users, "gpuforest")]


def digest(*identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _seal(content: bytes) -> bytes:
    """A file's last line. PTX takes it for a comment, and readers of cubins and pickles stop before it."""
    return b"\n// " + hashlib.sha256(content).hexdigest().encode() + b"\n"


def find(name: str) -> Path | None:
    length = len(_seal(b""))
    for folder in folders():
        with contextlib.suppress(OSError):
            content = (folder / name).read_bytes()
            if content[-length:] == _seal(content[:-length]):
                return folder / name
    return None


def store(name: str, content: bytes) -> Path | None:
    """Returns None, and says so once, if no folder takes the file."""
    for folder in folders():
        # Another process must never see half a file.
        partial = folder / f"{uuid.uuid4().hex}.partial"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content + _seal(content))
            return partial.replace(folder / name)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
    say_once(f"kernels cannot be cached in {folder}, so the next run will compile them again. Set NUMBA_CACHE_DIR.")
    return None


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """A compiler makes millions of objects that stay alive. Searching them for cycles takes a tenth of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@cache
def say_once(message: str) -> None:
    print(f"gpuforest: {message}", file=sys.stderr)
