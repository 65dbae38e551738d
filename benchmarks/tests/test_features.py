"""The features' benchmarks run, and their peers give the product's answers."""

import numpy as np
from numpy.testing import assert_array_equal

from benchmarks.features import importance, proximity, reports, uncertainty
from gpuforest import RandomForestClassifier


def test_the_benchmark_of_reports_runs(device, capsys):
    reports.main(["--quick", "--device", device])
    assert capsys.readouterr().out.count("x ") == (7 if device == "cpu" else 2)


def test_the_benchmark_of_importance_runs_and_skips_an_absent_table(device, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GPUFOREST_DATA", str(tmp_path))
    monkeypatch.setitem(importance.CASES, "wide", (2000, True))
    importance.main(["--quick", "--device", device, "--tables", "covertype", "wide"])
    skipped, header, _, row = capsys.readouterr().out.splitlines()
    assert skipped.startswith("Skipped covertype") and f"fit, {device}" in header
    assert row.startswith("| wide, 200 x 20 ") and row.strip("| ").endswith("x")


def test_the_benchmark_of_proximities_runs_and_its_peers_give_the_same_matrix(capsys, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # each reading of memory would search the whole test run's heap
    proximity.main(["--rows", "400", "--trees", "3", "--no-peers"])
    assert capsys.readouterr().out.count("| top-10 neighbours |") == 4
    X = np.random.default_rng(0).normal(size=(70, 4))
    forest = RandomForestClassifier(8, random_state=0, device="cpu").fit(X, X[:, 0] > X[:, 1])
    for peer in (proximity.by_numpy_plainly, proximity.by_numpy, proximity.by_scipy):
        assert_array_equal(peer(forest, X), forest.proximity(X))


def test_the_benchmark_of_uncertainty_runs(data_folder, capsys):
    uncertainty.main(
        ["--quick", "--no-peer", "--parts", "quantiles", "intervals", "calibration", "groups", "agreement"]
    )
    printed = capsys.readouterr().out
    assert all(row in printed for row in ("gpuforest", "growing noise", "letter", "drawing days", "equal"))
