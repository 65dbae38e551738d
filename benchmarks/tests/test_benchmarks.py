"""The benchmark suite's tables, adapters, runner and report. Nothing here depends on how fast anything is."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import __main__ as suite
from benchmarks.harness import memory, plan, report, results
from benchmarks.harness.adapters import ADAPTERS, ScikitLearn, Settings
from benchmarks.harness.formats import step_time
from benchmarks.harness.ratios import geometric_mean, speedup
from benchmarks.harness.results import Record
from benchmarks.harness.runner import run_job
from sample_data import tables


def finished(library: str, seconds: float) -> Record:
    timing = {"first": 2 * seconds, "warm": [seconds], "seconds": seconds, "rows_per_second": 100 / seconds}
    identity = {"part": "speed", "case": "tiny", "library": library, "status": "ok", "rows": 100, "features": 4}
    return {**identity, "fit": timing, "predict": timing, "one_row": timing}


def stopped(library: str, limit: float) -> Record:
    return {"library": library, "status": "timeout", "step": "fit", "step_limit": limit}


def fit_speedup(*records: Record) -> str:
    return str(speedup({record["library"]: record for record in records}, "gpuforest-cpu", "fit"))


def test_noisy_table_is_repeatable_and_balanced() -> None:
    table = tables.noisy(4000, n_features=5, n_classes=4)
    assert (table.X_train.shape, table.X_test.shape) == ((4000, 5), (1000, 5))
    assert table.X_train.dtype == np.float32 and table.X_train.flags.c_contiguous
    assert np.bincount(np.concatenate([table.y_train, table.y_test])).tolist() == [1250] * 4
    np.testing.assert_array_equal(table.X_train, tables.noisy(4000, 5, 4).X_train)


def test_missing_strings_get_a_code_of_their_own(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    pytest.importorskip("pandas")
    (tmp_path / "agaricus-lepiota.data").write_text("p,b\ne,?\ne,a\np,b\ne,?\n")
    monkeypatch.setenv("GPUFOREST_DATA", str(tmp_path))
    raw, table = tables.load_frame("mushroom"), tables.load("mushroom")
    assert raw.frame["x0"].isna().sum() == 2
    assert sorted([*raw.train, *raw.test]) == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(table.X_train[:, 0], np.array([1, 2, 0, 1, 2])[raw.train])
    np.testing.assert_array_equal(table.y_train, raw.labels[raw.train] == "p")


@pytest.mark.parametrize("name", ["letter", "fashion"])
def test_absent_table_raises(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GPUFOREST_DATA", str(tmp_path))
    monkeypatch.setenv("GPUFOREST_FASHION", str(tmp_path))
    with pytest.raises(FileNotFoundError):
        tables.load(name)


def test_generated_tables_need_no_pandas() -> None:
    script = (
        "import sys, benchmarks.__main__, sample_data.tables as t; t.load('tiny'); sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=results.PROJECT_ROOT, check=True)


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("library", [name for name, kind in ADAPTERS.items() if not (kind.needs_gpu or kind.is_ours)])
def test_peer_grows_the_forest_asked_for(library: str, is_regression: bool) -> None:
    if not ADAPTERS[library].is_installed():
        pytest.skip(f"{library} is not installed")
    table = tables.noisy(2000, n_features=4)
    X, y = table.X_train, table.y_train.astype(np.float32 if is_regression else np.int32)
    settings = Settings(trees=5, max_depth=2, threads=1, n_features=4, is_regression=is_regression)
    adapter = ADAPTERS[library](settings)
    if adapter.can_fit:
        adapter.fit(X, y)
        assert adapter.saved_bytes() > 0
    else:
        source = ScikitLearn(settings)
        source.fit(X, y)
        adapter.adopt(source.model)
    assert 5 * 3 < adapter.n_nodes() <= 5 * 7 or adapter.approximates
    assert np.mean(np.rint(adapter.predict(table.X_test)) == table.y_test) > 0.6


def test_suite_goes_on_and_updates_its_file(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GPUFOREST_DATA", str(tmp_path))
    output = tmp_path / "results.json"
    common = ["--output", str(output), "--parts", "speed", "--libraries", "scikit-learn", "--trees", "3"]
    common += ["--threads", "1", "--repeat-budget", "0.01"]

    assert suite.main([*common, "--tables", "letter", "tiny", "--preload", "no_such_module"]) == 1
    assert [record["status"] for record in json.loads(output.read_text())["records"]] == ["failed", "failed"]

    assert suite.main([*common, "--tables", "adult", "tiny"]) == 0
    letter, tiny, adult = json.loads(output.read_text())["records"]
    assert (letter["status"], tiny["status"], adult["status"]) == ("failed", "ok", "skipped")
    assert tiny["accuracy"] > 0.6 and tiny["nodes"] > 3 and {"fit", "predict", "one_row"} <= tiny.keys()

    with pytest.raises(SystemExit):
        suite.main([*common, "--trees", "4"])


def test_a_library_can_run_on_another_python(tmp_path: Path) -> None:
    python, output = tmp_path / "python", tmp_path / "results.json"
    python.write_text("#!/bin/sh\necho the other one >&2; exit 1\n")
    python.chmod(0o755)
    options = ["--parts", "speed", "--tables", "tiny", "--libraries", "fastforest", "--python", f"fastforest={python}"]
    assert suite.main([*options, "--output", str(output)]) == 1
    assert json.loads(output.read_text())["records"][0]["reason"] == "the other one"


def test_a_peer_that_approximates_is_compared_apart() -> None:
    case = {name: finished(name, seconds) for name, seconds in (("gpuforest-cpu", 1), ("ydf", 4), ("fastforest", 2))}
    found = [str(speedup(case, "gpuforest-cpu", "fit", approximate)) for approximate in (False, True)]
    assert found == ["4x (ydf)", "2x (fastforest)"]


def test_time_limit_is_recorded_as_a_bound() -> None:
    record = run_job(plan.Job(library="scikit-learn", table="tiny", trees=10_000, time_limit=0.001))
    assert step_time(record, "fit") == "> 0.001 s"


@pytest.mark.skipif(not memory.is_measurable(), reason="needs Linux")
def test_memory_tells_kept_from_freed() -> None:
    kept = []
    held, scratch = memory.held_and_scratch_bytes(lambda: kept.append(np.ones(15_000_000)[:5_000_000].copy()))
    assert held == pytest.approx(40e6, rel=0.25)
    assert scratch == pytest.approx(120e6, rel=0.25)


def test_speedup_is_against_the_fastest_peer_on_the_same_device() -> None:
    ours = finished("gpuforest-cpu", 2)
    assert fit_speedup(ours, finished("ydf", 8), finished("opencv", 6), finished("cuml", 1)) == "3x (opencv)"
    assert fit_speedup(ours, stopped("ydf", 10), stopped("opencv", 20)) == "> 5x"
    assert fit_speedup(ours, stopped("ydf", 10), finished("opencv", 20)) == "10x‡ (opencv)"
    assert fit_speedup(ours) == "None"


def test_predict_speedup_is_marked_when_a_peer_never_predicted() -> None:
    case = {"gpuforest-cpu": finished("gpuforest-cpu", 1), "ydf": stopped("ydf", 10), "opencv": finished("opencv", 2)}
    assert [str(speedup(case, "gpuforest-cpu", step)) for step in ("fit", "predict")] == ["2x (opencv)", "2x‡ (opencv)"]


def test_geometric_mean_keeps_a_bound() -> None:
    ours = {"gpuforest-cpu": finished("gpuforest-cpu", 1)}
    speedups = [speedup({**ours, "ydf": peer}, "gpuforest-cpu", "fit") for peer in (finished("", 2), stopped("", 8))]
    assert str(geometric_mean(speedups)) == "> 4x"


def test_report_rewrites_only_its_sections(tmp_path: Path) -> None:
    pytest.importorskip("matplotlib")
    path, page = tmp_path / "results.json", tmp_path / "performance.md"
    measured = results.begin_run(path, {"hardware": results.hardware(), "trees": 100, "threads": 2, "scale": 1})
    results.add_record(measured, finished("gpuforest-cpu", 1))
    results.add_record(measured, finished("ydf", 4))
    results.write_json(path, measured)
    page.write_text("Before\n<!-- benchmarks:summary -->\nstale\n<!-- /benchmarks:summary -->\nAfter\n")

    report.main([str(path), "--write", "--page", str(page)])
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Before\n") and "\nAfter\n" in text and "stale" not in text and "4x (ydf)" in text
    assert page.with_suffix(".svg").exists()
