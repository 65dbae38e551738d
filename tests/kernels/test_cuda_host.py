"""The host side of the CUDA back end: batches, memory, transfers and the number of launches."""

import numpy as np
import pytest

from gpuforest import RandomForestClassifier, RandomForestRegressor
from sample_data.tables import load, noisy
from tests.reference.parity import assert_same_model


def blobs(n_rows, n_features=4):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features)).astype(np.float32)
    return X, X[:, 0] + random.normal(size=n_rows) > 0


@pytest.mark.parametrize(("name", "kind"), [("letter", RandomForestClassifier), ("california", RandomForestRegressor)])
def test_real_tables_give_the_cpu_forest(cuda, data_folder, name, kind):
    table = load(name)
    on_cpu, on_gpu = (
        kind(3, device=device, random_state=0).fit(table.X_train, table.y_train) for device in ("cpu", "cuda")
    )
    assert_same_model(on_gpu._fitted.model, on_cpu._fitted.model)
    predict = "predict" if table.is_regression else "predict_proba"
    assert getattr(on_gpu, predict)(table.X_test).tobytes() == getattr(on_cpu, predict)(table.X_test).tobytes()


def test_launches_and_syncs_grow_with_depth_not_with_trees(machine):
    X, y = blobs(1500)

    def cost(n_trees, depth):
        machine.reset_counters()
        RandomForestClassifier(n_trees, max_depth=depth, device="cuda", random_state=0).fit(X, y)
        return machine.launches, machine.syncs

    few, many, deep = cost(2, 4), cost(40, 4), cost(2, 8)
    assert many[1] == few[1] < deep[1]
    assert many[0] <= few[0] + 2 * 4  # more trees can only fill a level's other size classes


def test_little_memory_means_smaller_batches_and_the_same_forest(machine):
    X, y = blobs(2000)
    forest = RandomForestClassifier(12, max_depth=6, device="cuda", random_state=0)
    whole = forest.fit(X, y)._fitted.model
    machine.reset_counters()
    machine.capacity = machine.live_bytes + 800_000
    assert_same_model(forest.fit(X, y)._fitted.model, whole)
    assert machine.kernels["queue_roots"].launches > 1


def test_a_wrong_estimate_of_memory_is_survived(machine, monkeypatch):
    X, y = blobs(2000)
    forest = RandomForestClassifier(12, max_depth=6, device="cuda", random_state=0)
    whole = forest.fit(X, y)._fitted.model
    monkeypatch.setattr("gpuforest_kernels.cuda.growth.MEMORY_SHARE", 100)
    machine.capacity = machine.live_bytes + 600_000
    assert_same_model(forest.fit(X, y)._fitted.model, whole)


def test_too_little_memory_names_the_bytes_needed(machine):
    X, y = blobs(20_000, 1)
    machine.capacity = machine.live_bytes + 1_200_000
    with pytest.raises(MemoryError, match=r"one tree takes up to [\d,]+ bytes"):
        RandomForestClassifier(2, device="cuda").fit(X, y)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda X: (100 * X).astype(">i2")])
def test_rows_sent_in_many_blocks_give_the_same_results(cuda, monkeypatch, layout):
    table = noisy(700)
    X, y = layout(table.X_train), table.y_train
    monkeypatch.setattr("gpuforest_kernels.cuda.transfer.BLOCK_BYTES", 10_000)
    monkeypatch.setattr("gpuforest_kernels.cuda.transfer.BYTES_PER_THREAD", 3000)
    monkeypatch.setattr("gpuforest_kernels.cuda.coding.MOST_VALUES", 7000)
    settings = {"max_depth": 4, "oob_score": True, "random_state": 0, "n_jobs": 2}
    on_cpu, on_gpu = (RandomForestClassifier(20, device=device, **settings).fit(X, y) for device in ("cpu", "cuda"))
    assert_same_model(on_gpu._fitted.model, on_cpu._fitted.model)
    np.testing.assert_array_equal(on_gpu.predict_proba(X), on_cpu.predict_proba(X))
    np.testing.assert_array_equal(on_gpu.apply(X), on_cpu.apply(X))
    np.testing.assert_array_equal(on_gpu.oob_decision_function_, on_cpu.oob_decision_function_)
    np.testing.assert_array_equal(on_gpu.oob_error_curve_, on_cpu.oob_error_curve_)


def test_a_nan_with_its_sign_bit_set_is_missing_in_a_categorical_column_on_the_gpu(cuda):
    X, y = np.array([[-np.nan], [0], [0], [1], [1], [2]]), np.array([3, 0, 0, 1, 1, 2])
    forest = RandomForestClassifier(1, bootstrap=False, categorical_features=[0]).fit(cuda.asarray(X), y)
    np.testing.assert_array_equal(forest.predict(cuda.asarray(X)).get(), y)


def test_auto_uses_the_cpu_if_the_compiler_lacks_its_libraries(machine, monkeypatch):
    monkeypatch.setattr("gpuforest_kernels.cuda.compiler.problem", lambda: "CUDA's NVVM library did not load")
    monkeypatch.setattr("gpuforest._execution.CPU_UNIT_SECONDS", 1)
    assert RandomForestClassifier(1).fit(*blobs(50)).device_ == "cpu"
    with pytest.raises(RuntimeError, match="NVVM"):
        RandomForestClassifier(1, device="cuda").fit(*blobs(50))


def test_a_model_reaches_the_gpu_without_pinning_host_memory(machine):
    from gpuforest_kernels.cuda.predict import resident_trees

    model = RandomForestClassifier(3, device="cpu", random_state=0).fit(*blobs(100))._fitted.model
    assert resident_trees(model).nodes.tobytes() == model.trees.nodes.tobytes()
    assert machine.pinned_by_uploads == 0
