"""The fingerprints that keep stale compiled code out of the caches."""

import ast
import functools
import importlib.util

import pytest

from gpuforest_kernels.toolchain import sources

FILES = [path for path in sources.ROOT.rglob("*.py") if path.name != "__init__.py"]


@functools.cache
def name_of(path):
    return ".".join(path.relative_to(sources.ROOT.parent).with_suffix("").parts)


@functools.cache
def imported_files(path):
    """What a module imports from the package at its top level, by Python's own rules."""
    found = []
    for statement in ast.parse(path.read_text()).body:
        if isinstance(statement, ast.ImportFrom):
            module = "." * statement.level + (statement.module or "")
            module = importlib.util.resolve_name(module, name_of(path).rpartition(".")[0])
            names = {module} | {f"{module}.{alias.name}" for alias in statement.names}
            found += [each for each in FILES if name_of(each) in names]
    return found


@pytest.mark.parametrize("back_end", ["cpu", "cuda"])
def test_a_fingerprint_covers_all_that_a_module_imports(back_end):
    for path in (sources.ROOT / back_end).glob("[a-z]*.py"):
        covered = sources.sources_of(name_of(path))
        assert path in covered
        assert {each for source in covered for each in imported_files(source)} <= covered


def test_a_fingerprint_follows_a_rule_and_nothing_unrelated(monkeypatch):
    def fingerprint_with_edited(path):
        monkeypatch.setattr(sources, "_read", lambda each: (b"edited", read(each)[1]) if each == path else read(each))
        return sources.fingerprint.__wrapped__("gpuforest_kernels.cpu.growth")

    read, before = sources._read, sources.fingerprint("gpuforest_kernels.cpu.growth")
    assert fingerprint_with_edited(sources.ROOT / "objectives" / "gini.py") != before
    assert fingerprint_with_edited(sources.ROOT / "rules" / "proximity.py") == before
