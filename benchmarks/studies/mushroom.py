"""Edible or poisonous, from the raw file: a forest beside one tree, AdaBoost, and OpenCV if it is installed."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import AdaBoostClassifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from benchmarks.harness.adapters import OpenCv
from gpuforest import RandomForestClassifier
from sample_data.tables import load_frame

VARIABLES = [
    *("cap-shape", "cap-surface", "cap-color", "bruises", "odor"),
    *("gill-attachment", "gill-spacing", "gill-size", "gill-color", "stalk-shape", "stalk-root"),
    *("stalk-surface-above-ring", "stalk-surface-below-ring", "stalk-color-above-ring", "stalk-color-below-ring"),
    *("veil-type", "veil-color", "ring-number", "ring-type", "spore-print-color", "population", "habitat"),
]
TRAINING_ROWS = 6_500
SPLITS = 10
# A variable with more than this share of all importance is significant.
SIGNIFICANT = 0.15


class Split(NamedTuple):
    seed: int
    X_train: pd.DataFrame
    y_train: np.ndarray  # whether each mushroom is poisonous
    X_test: pd.DataFrame
    y_test: np.ndarray

    def only(self, variables: pd.Index) -> "Split":
        return self._replace(X_train=self.X_train[variables], X_test=self.X_test[variables])


# The test rows' predictions, and each variable's share of the importance if the model has one.
Outcome = tuple[np.ndarray, np.ndarray | None]


def make_splits(count: int = SPLITS) -> list[Split]:
    frame, labels, _, _ = load_frame("mushroom")
    frame, poisonous = frame.set_axis(VARIABLES, axis=1), labels == "p"
    splits = []
    for seed in range(count):
        train, test = np.split(np.random.default_rng(seed).permutation(len(frame)), [TRAINING_ROWS])
        splits.append(Split(seed, frame.iloc[train], poisonous[train], frame.iloc[test], poisonous[test]))
    return splits


def forest(split: Split, device: str = "cpu") -> Outcome:
    model = RandomForestClassifier(device=device, random_state=split.seed).fit(split.X_train, split.y_train)
    return model.predict(split.X_test), model.oob_importance(split.X_train, split.y_train).relative


def one_tree(split: Split, device: str = "cpu") -> Outcome:
    model = RandomForestClassifier(1, bootstrap=False, max_features=None, device=device, random_state=split.seed)
    return model.fit(split.X_train, split.y_train).predict(split.X_test), model.feature_importances_


def ada_boost(split: Split) -> Outcome:
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(split.X_train)
    model = AdaBoostClassifier(n_estimators=100, random_state=split.seed)
    model.fit(encoder.transform(split.X_train), split.y_train)
    variable = np.repeat(np.arange(len(VARIABLES)), list(map(len, encoder.categories_)))
    return model.predict(encoder.transform(split.X_test)), np.bincount(variable, model.feature_importances_)


def opencv(split: Split) -> Outcome:
    import cv2

    encoder = OrdinalEncoder(dtype=np.float32, encoded_missing_value=99).fit(pd.concat([split.X_train, split.X_test]))
    train, test = (np.ascontiguousarray(encoder.transform(frame)) for frame in (split.X_train, split.X_test))
    cv2.setRNGSeed(split.seed)
    model = cv2.ml.RTrees_create()
    model.setMaxDepth(OpenCv.DEPTH_CAP)
    model.setMinSampleCount(1)
    model.setCalculateVarImportance(True)
    model.setTermCriteria((cv2.TERM_CRITERIA_MAX_ITER, 100, 0))
    kinds = np.full(len(VARIABLES) + 1, cv2.ml.VAR_CATEGORICAL, np.uint8)
    model.train(cv2.ml.TrainData_create(train, cv2.ml.ROW_SAMPLE, split.y_train.astype(np.int32), varType=kinds))
    return model.predict(test)[1].ravel() == 1, model.getVarImportance().ravel()


def compare(splits: list[Split], peers: dict[str, Callable[[Split], Outcome]], device: str = "cpu") -> dict:
    """Each model's outcome on each split. A refit's variables are chosen from that split's training rows alone."""
    models = {"forest": partial(forest, device=device), "one tree": partial(one_tree, device=device), **peers}
    outcomes = {name: list(map(model, splits)) for name, model in models.items()}
    for split, (_, shares) in zip(splits, outcomes["forest"], strict=True):
        chosen = {"significant variables": shares > SIGNIFICANT, "top three variables": np.argsort(-shares)[:3]}
        for name, columns in chosen.items():
            predicted, _ = forest(split.only(split.X_train.columns[columns]), device)
            outcomes.setdefault(f"forest, {name}", []).append((predicted, None))
    return outcomes


def error_table(splits: list[Split], outcomes: dict[str, list[Outcome]]) -> pd.DataFrame:
    """Mistakes are summed over the splits."""
    poisonous, rows = np.array([split.y_test for split in splits]), {}
    for name, found in outcomes.items():
        wrong = np.array([predicted for predicted, _ in found]) != poisonous
        rows[name] = {
            "accuracy": f"{1 - wrong.mean():.2%}",
            "splits at 100%": np.count_nonzero(~wrong.any(axis=1)),
            "poisonous called edible": np.count_nonzero(wrong & poisonous),
            "edible called poisonous": np.count_nonzero(wrong & ~poisonous),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def importances(outcomes: dict[str, list[Outcome]]) -> dict[str, pd.DataFrame]:
    """For each model that has them, a row of shares for each split."""
    shares = {name: [each for _, each in found] for name, found in outcomes.items() if found[0][1] is not None}
    return {name: pd.DataFrame(rows, columns=VARIABLES) for name, rows in shares.items()}


def print_table(table: pd.DataFrame, corner: str) -> None:
    print(f"| {corner} | {' | '.join(table.columns)} |\n|---|{'---:|' * table.shape[1]}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(map(str, row))} |")
    print()


def save_chart(errors: pd.DataFrame, shares: dict[str, pd.DataFrame], path: Path) -> None:
    from matplotlib.figure import Figure

    from benchmarks.studies.pictures import save_small
    from gpuforest import plot
    from gpuforest._analysis.oob_importance import Importance

    figure = Figure((9, 7.5), layout="constrained")
    upper, lower = figure.subfigures(2, height_ratios=(1, 2))
    ax = errors.iloc[:, 2:].plot.barh(ax=upper.subplots(), width=0.8, color=["tab:red", "tab:gray"])
    ax.set(xlabel="mistakes on the test rows of all splits")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    for bars in ax.containers:
        ax.bar_label(bars, padding=2, fontsize=8)
    panels = lower.subplot_mosaic([["forest", "one tree"], ["OpenCV" if "OpenCV" in shares else ".", "AdaBoost"]])
    for name, ax in panels.items():
        mean, std_error = shares[name].mean().to_numpy(), shares[name].sem().to_numpy()
        plot.importance(Importance(mean, std_error, mean, np.array(VARIABLES)), ax, top=7, relative=True)
        ax.axvline(SIGNIFICANT, color="black", linestyle=":", linewidth=1)
        ax.set(title=name, xlim=(0, 1))
    save_small(figure, path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies.mushroom", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="write mushroom.png there")
    parser.add_argument("--quick", action="store_true", help="one split")
    options = parser.parse_args(argv)
    splits = make_splits(1 if options.quick else SPLITS)

    peers = {"AdaBoost": ada_boost} | ({"OpenCV": opencv} if OpenCv.is_installed() else {})
    outcomes = compare(splits, peers, options.device)
    errors, shares = error_table(splits, outcomes), importances(outcomes)
    print_table(errors, "model")
    means = pd.DataFrame({name: each.mean() for name, each in shares.items()}).nlargest(5, "forest")
    counts = {name: (each > SIGNIFICANT).sum(axis=1) for name, each in shares.items()}
    table = means.map("{:.1%}".format)
    table.loc[f"variables above {SIGNIFICANT:.0%} in a split"] = [
        " to ".join(map(str, sorted({each.min(), each.max()}))) for each in counts.values()
    ]
    print_table(table, "mean share of importance")
    if options.charts:
        save_chart(errors, shares, options.charts / "mushroom.png")


if __name__ == "__main__":
    main()
