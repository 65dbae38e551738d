"""`describe`."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._evaluation import description as _description
from tests.metrics.test_metrics import parsed
from tests.support.tree_tables import KINDS, fit_kind

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


def facts(forest):
    return dict(re.findall(r"^(.+?)  +(.+)$", str(forest.describe()), re.MULTILINE))


def depth_of(trees):
    depths = [tree.get_depth() for tree in trees]
    return f"{min(depths)} to {max(depths)}, mean {np.mean(depths):.1f}"


def test_it_counts_the_monotonic_constraints():
    X, y = np.eye(3), [0, 1, 2]
    assert facts(RandomForestRegressor(2, monotonic_cst=[1, 0, -1]).fit(X, y))["monotonic features"] == "2"
    assert "monotonic features" not in facts(RandomForestRegressor(2).fit(X, y))


@pytest.mark.parametrize("kind", KINDS)
def test_the_facts_are_the_forests(kind):
    forest, frame, y = fit_kind(kind, bootstrap=True, oob_score=True)
    found = facts(forest)
    assert (found["rows"], found["features"], found["fitted on"]) == ("300", "6 (3 categorical)", "cpu")
    assert (found["trees"], found["nodes"], found["depth"]) == ("3", f"{forest.n_nodes_:,}", depth_of(forest))
    assert found.get("outputs") == ("2" if y.ndim == 2 else None)
    assert all(found[name] == str(value) for name, value in KINDS[kind][2].items()) and "ccp_alpha" not in found
    ranked = pd.Series(forest.feature_importances_, frame.columns).nlargest(5)
    assert [(name, text) for name, text in found.items() if name in frame] == [*ranked.map("{:.4f}".format).items()]
    assert list(found)[-1].startswith("OOB error") and len(str(forest.describe()).splitlines()) < 30


def test_it_ends_in_the_oob_error_whatever_the_score():
    forest = fit_kind("gini", oob_score=True)[0]
    assert str(forest.describe()).endswith(f"OOB error  {1 - forest.oob_score_:.2%}")
    forest = fit_kind("regression", oob_score=mean_absolute_error)[0]
    report, found = forest.oob_report_, facts(forest)
    assert (found["OOB R2"], found["OOB error (MSE)"]) == (f"{report.r2:.4f}", f"{report.mse:.4f}")
    assert "OOB" not in str(fit_kind("gini")[0].describe())


@pytest.mark.parametrize("n_read", [1, 2])
def test_a_huge_forest_is_described_from_its_first_trees(monkeypatch, n_read):
    forest = fit_kind("gini", n_estimators=6)[0]
    monkeypatch.setattr(
        _description, "MOST_NODES", int(forest._fitted.trees.node_start[n_read + 1]) - 1 if n_read > 1 else 1
    )
    found = facts(forest)
    assert (found["trees"], found["depth"]) == ("6", depth_of(forest[:n_read]))
    assert f"first {n_read} of the trees" in str(forest.describe())


def test_a_forest_of_leaves_has_no_top_features(device):
    found = facts(RandomForestRegressor(2, device=device).fit(np.eye(3), np.ones(3)))
    assert (
        found["depth"] == "0 to 0, mean 0.0" and "top features" not in found and found["fitted on"].startswith(device)
    )
    with pytest.raises(NotFittedError):
        RandomForestRegressor().describe()


def test_names_stay_text():
    forest = RandomForestClassifier(5, class_weight={"<u>": 2, "b": 1}, bootstrap=False)
    forest.fit(pd.DataFrame({"<img src=x>": range(8)}), ["<u>"] * 4 + ["b"] * 4)
    tags, texts = parsed(forest.describe()._repr_html_())
    assert not tags & {"img", "u"} and "<img src=x>" in texts
