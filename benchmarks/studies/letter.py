"""Letter recognition with the settings of OpenCV's sample program, beside OpenCV itself if it is installed."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness.adapters import OpenCv
from gpuforest import RandomForestClassifier
from sample_data.tables import Table, load, load_frame

SEEDS = range(3)
# OpenCV does not split a node of `min_sample_count` rows; `min_samples_split` is the fewest that are split.
SAMPLE = {"n_estimators": 100, "max_depth": 10, "max_features": 4, "min_samples_split": 11}


def accuracies(table: Table, settings: dict, device: str = "cpu") -> dict[str, list[float]]:
    """For each way of voting, the test accuracy with each seed."""
    found: dict[str, list[float]] = {"soft": [], "hard": []}
    for seed in SEEDS:
        forest = RandomForestClassifier(**settings, device=device, random_state=seed).fit(table.X_train, table.y_train)
        for voting, scores in found.items():
            scores.append(forest.set_params(voting=voting).score(table.X_test, table.y_test))
    return found


def opencv_accuracy(table: Table, settings: dict, seed: int) -> float:
    import cv2

    cv2.setRNGSeed(seed)
    model = cv2.ml.RTrees_create()
    model.setMaxDepth(settings["max_depth"])
    model.setMinSampleCount(settings["min_samples_split"] - 1)
    model.setActiveVarCount(settings["max_features"])
    model.setTermCriteria((cv2.TERM_CRITERIA_MAX_ITER, settings["n_estimators"], 0))
    model.train(table.X_train, cv2.ml.ROW_SAMPLE, table.y_train)
    return float(np.mean(model.predict(table.X_test)[1].ravel() == table.y_test))


def save_chart(settings: dict, device: str, path: Path) -> None:
    from matplotlib.figure import Figure

    from benchmarks.studies.pictures import save_small
    from gpuforest import plot

    frame, letters, train, test = load_frame("letter")
    forests = {
        f"{voting} voting": RandomForestClassifier(
            **settings, voting=voting, oob_score=True, device=device, random_state=0
        ).fit(frame.iloc[train], letters[train])
        for voting in ("soft", "hard")
    }
    figure = Figure((8, 10), layout="constrained")
    upper, lower = (part.subplots() for part in figure.subfigures(2, height_ratios=(2.8, 7.2)))
    plot.oob_curve(forests, upper)
    plot.confusion(forests["soft voting"].evaluate(frame.iloc[test], letters[test]), lower)
    save_small(figure, path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies.letter", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--charts", type=Path, metavar="FOLDER", help="write letter.png there")
    parser.add_argument("--quick", action="store_true", help="two trees a forest")
    options = parser.parse_args(argv)
    table, settings = load("letter"), SAMPLE | ({"n_estimators": 2} if options.quick else {})

    sample = accuracies(table, settings, options.device)
    rows = {f"gpuforest, {voting} voting": scores for voting, scores in sample.items()}
    if OpenCv.is_installed():
        import cv2

        rows[f"OpenCV {cv2.__version__}, hard voting"] = [opencv_accuracy(table, settings, seed) for seed in SEEDS]
    full_grown = accuracies(table, {"n_estimators": settings["n_estimators"]}, options.device)
    rows["gpuforest's defaults, with full-grown trees"] = full_grown["soft"]
    print(f"| forest | {' | '.join(f'seed {seed}' for seed in SEEDS)} | mean |\n|---|{'---:|' * (len(SEEDS) + 1)}")
    for name, scores in rows.items():
        print(f"| {name} | {' | '.join(f'{score:.4f}' for score in (*scores, np.mean(scores)))} |")
    if options.charts:
        save_chart(settings, options.device, options.charts / "letter.png")


if __name__ == "__main__":
    main()
