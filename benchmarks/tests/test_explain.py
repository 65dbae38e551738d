"""The benchmark of `explain` and `partial_dependence` runs, and checks its results against shap's."""

from benchmarks.features import explain


def test_it_prints_a_ratio_for_each_peer(capsys):
    explain.main(["--trees", "1", "--training-rows", "20", "--tables", "tiny", "--parts", "shap", "dependence"])
    by_shap, by_dependence = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| tiny"))
    assert "x)" in by_shap and by_dependence.count("x)") == 2
