"""No state of the cache of compiled kernels, and no setting or fork, costs more than a compilation."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from gpuforest_kernels.host.plan import given_bag
from gpuforest_kernels.toolchain import cache

# The bootstrap has one of the quickest kernels to compile.
DRAW = """
import numpy as np
from gpuforest_kernels.cpu import bags
from gpuforest_kernels.host.plan import given_bag
def draw():
    return bags(given_bag(np.array([2, 0, 1], np.int32)), 0, range(1)).tolist()
"""
FORK_WHILE_COMPILING = """
import multiprocessing, threading
from gpuforest_kernels.jit import compiling
started = threading.Event()
compiling.say_once = lambda _: started.set()
threading.Thread(target=draw).start()
started.wait()
child = multiprocessing.get_context("fork").Process(target=draw, daemon=True)
child.start()
child.join(60)
assert child.exitcode == 0
"""


def compiles(folder, before="", **variables):
    """Draw a bag in a new process, and return what it said."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder), **variables}
    command = [sys.executable, "-c", f"{DRAW}{before}\nprint(draw())"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stdout == "[[2, 0, 1]]\n", result.stderr
    return result.stderr


def test_a_kernel_compiles_once_even_if_the_jit_is_disabled_and_again_if_its_file_is_damaged(tmp_path):
    assert "compiling kernels" in compiles(tmp_path, NUMBA_DISABLE_JIT="1")
    # Permissions do not bind root, so every write is made to fail.
    read_only = "import pathlib; pathlib.Path.write_bytes = pathlib.Path.mkdir = None"
    assert compiles(tmp_path, read_only) == ""
    (file,) = (tmp_path / "gpuforest").iterdir()
    file.write_bytes(b"")
    assert "compiling kernels" in compiles(tmp_path)
    assert file.stat().st_size > 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_compiling_does_not_hang_and_a_folder_that_takes_no_file_is_named(tmp_path):
    (tmp_path / "a file").touch()
    assert f"cannot be cached in {tmp_path}" in compiles(tmp_path / "a file", FORK_WHILE_COMPILING)


@pytest.mark.parametrize("damage", [lambda content: content[:-5], lambda content: b"x" + content[1:]])
def test_a_damaged_file_is_passed_over(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "first", tmp_path / "second"])
    path = cache.store("kernel", b"code")
    assert cache.find("kernel") == path
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.find("kernel") == tmp_path / "second" / "kernel"


def test_a_tilde_that_no_shell_expanded_means_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", "~/kernels")
    assert cache.store("kernel", b"code") == tmp_path / "home" / "kernels" / "gpuforest" / "kernel"


def test_without_a_cache_a_gpu_kernel_is_compiled_once(cuda, tmp_path, monkeypatch):
    from gpuforest_kernels.cuda import bagging, compiler

    (tmp_path / "a file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "a file"))
    build, compiled = bagging.draw_bags.build((), False, "90"), []
    monkeypatch.setattr(compiler, "_compile", lambda build: compiled.append(build) or (build, "", b""))
    assert compiler.cubins([build]) == compiler.cubins([build])
    assert compiled == [build]


def test_a_gpu_kernel_needs_no_cache(cuda, tmp_path, monkeypatch):
    from gpuforest_kernels.cuda import bagging

    (tmp_path / "a file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "a file"))
    monkeypatch.setattr(bagging.draw_bags, "loaded", {})
    assert bagging.bags(given_bag(np.array([2, 0, 1], np.int32)), 0, range(1)).tolist() == [[2, 0, 1]]
