"""A fingerprint of the kernel sources, which keys every cache of compiled code.

Numba checks only the file of the function it caches, and would serve stale code after a rule elsewhere changed.
"""

import hashlib
from functools import cache
from pathlib import Path


@cache
def fingerprint(back_end: str) -> str:
    root = Path(__file__).parent
    paths = [*sorted(root.glob("*.py")), *sorted(root.glob("rules/*.py")), *sorted(root.glob(f"{back_end}/*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
