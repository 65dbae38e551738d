"""The choice of device and of threads, input that is held on a GPU, and `python -m gpuforest`."""

import gc
import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpuforest_kernels
from gpuforest import RandomForestClassifier, RandomForestRegressor, _execution
from gpuforest.__main__ import main
from gpuforest._execution import count_threads
from gpuforest_kernels.model.builder import ModelBuilder
from tests.support.problems import ESTIMATORS, FORESTS, make, outputs, same_trees, table


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delattr(gpuforest_kernels, "cuda", raising=False)
    for name in [name for name in sys.modules if name.startswith("gpuforest_kernels.cuda")]:
        monkeypatch.delitem(sys.modules, name)


@pytest.fixture
def any_job_is_big(monkeypatch):
    monkeypatch.setattr(_execution, "CPU_UNIT_SECONDS", 1)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_cuda_gives_the_forest_of_the_cpu(cuda, kind):
    X, y = table(kind)
    on_cpu, on_gpu = (make(kind, device).fit(X, y) for device in ("cpu", "cuda"))
    assert (on_cpu.device_, on_gpu.device_) == ("cpu", "cuda:0")
    assert same_trees(on_cpu, on_gpu)
    assert_array_equal(outputs(on_cpu, X), outputs(on_gpu, X))


def test_a_gpu_without_its_libraries_says_what_to_install(no_cupy, any_job_is_big):
    with pytest.raises(RuntimeError, match=r'cupy.*pip install "\.\[cuda13\]"'):
        make(RandomForestClassifier, "cuda").fit(*table())
    assert make(RandomForestClassifier, "auto").fit(*table()).device_ == "cpu"


def test_cuda_never_fits_on_the_cpu(machine, any_job_is_big):
    with pytest.raises(RuntimeError, match="Cannot use device='cuda:1'"):
        make(RandomForestClassifier, "cuda:1").fit(*table())
    machine.n_devices = 0
    with pytest.raises(RuntimeError, match=r"Cannot use device='cuda'.*driver"):
        make(RandomForestClassifier, "cuda").fit(*table())
    assert make(RandomForestClassifier, "auto").fit(*table()).device_ == "cpu"


def test_auto_takes_cuda_only_for_big_jobs(machine, monkeypatch):
    costs = {"CPU_UNIT": count_threads(None) / 5000, "GPU_FIT": 1, "GPU_CALL": 1, "GPU_START": 0}
    for name, seconds in costs.items():
        monkeypatch.setattr(_execution, f"{name}_SECONDS", seconds)
    X, y = table()
    small = make(RandomForestClassifier, "auto").fit(X, y)
    small.predict(X)
    assert (small.device_, machine.launches) == ("cpu", 0)
    assert make(RandomForestClassifier, "auto", 10, max_features=5).fit(X, y).device_ == "cuda:0"
    machine.reset_counters()
    assert isinstance(small.predict(np.tile(X, (60, 1))), np.ndarray)
    assert machine.launches > 0


def test_auto_starts_cuda_once_repeated_jobs_would_have_paid_for_it(machine, monkeypatch):
    monkeypatch.setattr(_execution, "_gpu_process", None)
    fit, small_fit = 1_000_000 * 100 * 5, 1000 * 100 * 5
    choose = _execution.RunOptions(n_jobs=16).choose
    assert {choose(small_fit, fitting=True).name for _ in range(1000)} == {"cpu"}
    devices = [choose(fit, fitting=True).name for _ in range(8)]
    assert devices == sorted(devices) and (devices[0], devices[-1]) == ("cpu", "cuda:0")
    assert [choose(work, fitting=True).name for work in (fit // 10, small_fit)] == ["cuda:0", "cpu"]


def test_auto_keeps_a_thin_sparse_matrix_on_the_cpu(machine, any_job_is_big):
    X, y = sparse.random_array((60, 20), density=0.05, random_state=0), np.arange(60) % 2
    forest = make(RandomForestClassifier, "auto", 2).fit(X, y)
    forest.apply(X)
    assert (forest.device_, machine.launches) == ("cpu", 0)
    assert same_trees(make(RandomForestClassifier, "cuda", 2).fit(X, y), forest)


def test_a_small_job_imports_nothing_heavy():
    script = """
import sys
tried = []
sys.addaudithook(lambda event, details: event == "import" and tried.append(details[0]))
import gpuforest
gpuforest.RandomForestClassifier().fit([[0.0], [1.0]], [0, 1]).predict([[0.0]])
print(sorted({"cupy", "numba_cuda_mlir", "sklearn.ensemble", "numba"}.intersection(tried)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "['numba']\n"


@pytest.mark.parametrize("kind", FORESTS)
@pytest.mark.parametrize(("asked", "used"), [("auto", "cuda:0"), ("cuda", "cuda:0"), ("cpu", "cpu")])
def test_input_on_cuda_gives_cupy_results(cuda, kind, asked, used):
    X, y = table(kind)
    weights = np.linspace(0, 1, len(y))
    expected, held = make(kind).fit(X, y, weights), cuda.asarray(X)
    forest = make(kind, asked).fit(held, cuda.asarray(y), cuda.asarray(weights))
    assert forest.device_ == used
    for method in {"predict", "predict_proba", "apply"}.intersection(dir(forest)):
        result = getattr(forest, method)(held)
        assert isinstance(result, cuda.ndarray)
        assert_array_equal(result.get(), getattr(expected, method)(X))
    assert forest.score(held, cuda.asarray(y)) == expected.score(X, y)
    assert (forest.decision_path(held)[0] != expected.decision_path(X)[0]).nnz == 0


def test_input_on_cuda_with_text_labels_and_several_outputs(cuda):
    X, y = table()
    held, Y = cuda.asarray(X), np.column_stack([y, 5 + y % 2])
    forest = make(RandomForestClassifier, "auto", 2, bootstrap=False)
    assert_array_equal(forest.fit(held, y.astype(str)).predict(held), y.astype(str))
    assert_array_equal(forest.fit(held, Y).predict(held).get(), Y)
    assert [shares.get().shape[1] for shares in forest.predict_log_proba(held)] == [3, 2]


def test_input_on_cuda_stays_there(machine, cuda):
    X, y = table(RandomForestRegressor, 2000, 20)
    held = cuda.asarray(X.astype(np.float32))
    machine.reset_counters()
    make(RandomForestRegressor, "auto", 1, max_depth=2).fit(held, y).predict(held)
    assert machine.bytes_to_host < held.nbytes / 10


@pytest.mark.parametrize("method", ["predict", "predict_proba", "apply"])
def test_borrowed_input_is_held_until_its_kernels_have_finished(machine, cuda, method):
    """Its owner may reuse the memory on another stream as soon as it is let go."""
    X, y = table()
    forest, held, queued_at_release = make(RandomForestClassifier, "cuda").fit(X, y), cuda.asarray(X), []

    class Borrowed:
        __cuda_array_interface__ = held.__cuda_array_interface__

        def __del__(self):
            queued_at_release.append(machine.launches - machine.finished_launches)

    machine.reset_counters()
    getattr(forest, method)(Borrowed())
    gc.collect()
    assert machine.launches > 0
    assert queued_at_release == [0]


def test_a_second_cuda_device(machine, cuda):
    machine.n_devices = 2
    X, y = table(RandomForestRegressor)
    with cuda.cuda.Device(1):
        held = cuda.asarray(X)
        assert make(RandomForestRegressor, "cuda").fit(X, y).device_ == "cuda:1"
    for asked, used in (("auto", "cuda:1"), ("cuda", "cuda:1"), ("cuda:0", "cuda:0")):
        forest = make(RandomForestRegressor, asked).fit(held, y)
        result = forest.predict(held)
        assert (forest.device_, result.device.id) == (used, 1)
        assert_array_equal(result.get(), make(RandomForestRegressor).fit(X, y).predict(X))


def test_a_child_forked_after_cuda_started_is_told_so(monkeypatch, any_job_is_big):
    monkeypatch.setattr(_execution, "_gpu_process", -1)
    with pytest.raises(RuntimeError, match="forked after CUDA started"):
        make(RandomForestClassifier, "cuda").fit(*table())
    assert make(RandomForestClassifier, "auto").fit(*table()).device_ == "cpu"


def test_n_jobs_sets_the_threads_and_not_the_forest(monkeypatch):
    X, y = table(n_rows=2000)
    add, workers = ModelBuilder.add, set()

    def add_and_look(*arguments):
        workers.update(thread for thread in threading.enumerate() if thread.name.startswith("gpuforest_"))
        add(*arguments)

    monkeypatch.setattr(ModelBuilder, "add", add_and_look)
    forests = []
    for n_jobs in (1, 3):
        workers.clear()
        forests.append(make(RandomForestClassifier, n_estimators=150, n_jobs=n_jobs).fit(X, y))
        assert len(workers) == n_jobs
    assert same_trees(*forests)


def test_counting_threads(monkeypatch):
    monkeypatch.setattr(_execution, "_usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [count_threads(n_jobs) for n_jobs in (None, 3, -1, -2, -99)] == [8, 3, 8, 7, 1]
    with joblib.parallel_config(n_jobs=5):
        assert count_threads(None) == 5
    assert joblib.Parallel(1)(joblib.delayed(count_threads)(None) for _ in range(2)) == [8, 8]
    for share, expected in (("4", 4), ("4,2", 4), ("64", 8), ("0", 8), ("many", 8)):
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert count_threads(None) == expected
        assert joblib.Parallel(2, "threading")(joblib.delayed(count_threads)(None) for _ in range(2)) == [1, 1]


def test_joblib_workers_take_their_share_of_the_cores():
    X, y = table()

    def work():
        from gpuforest import _execution

        _execution._usable_cores = lambda: 8
        return _execution.count_threads(None), RandomForestClassifier(4, random_state=0).fit(X, y)

    with joblib.parallel_config("loky", inner_max_num_threads=3):
        ((n_threads, forest),) = joblib.Parallel(2)([joblib.delayed(work)()])
    assert n_threads == 3
    assert same_trees(forest, make(RandomForestClassifier).fit(X, y))


def test_the_demo_says_why_it_takes_the_cpu(no_cupy, capsys):
    assert main([]) == 0
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert "cpu, because no GPU is usable" in lines["Device"]
    assert float(lines["OOB accuracy"]) > 0.96 and float(lines["Test accuracy"]) > 0.96
    assert main(["--device", "cuda"]) == 1
    assert "pip install" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_the_demo_checks_cuda_against_the_cpu(cuda, capsys):
    assert main(["--trees", "2"]) == 0
    printed = capsys.readouterr().out
    assert "cuda:0" in printed and "bit for bit" in printed
