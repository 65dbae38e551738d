"""Breast density (fatty, glandular or dense) on mini-MIAS: an accuracy by nested selection, and four sweeps.

A patient's two films are always drawn, left out and tested together. This is a research example, not a diagnostic tool.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.studies.mias import DEEPER_THAN, REGIONS, Study, grey_levels, in_region, read_study
from benchmarks.studies.pictures import save_small
from gpuforest import plot
from gpuforest._tuning.sweep import MEASURES, Sweep, sweep
from gpuforest.image import ImageForestClassifier
from gpuforest.metrics import ClassificationReport

PUBLISHED = 0.7625
# The regions and patch sizes among which each training set chooses.
CANDIDATES = list(product(DEEPER_THAN, (7, 41)))
# Three ways from a forest's vote shares to a class.
VOTES, WEIGHED, WITH_GREY = (
    "most votes",
    "votes into logistic regression",
    "votes and grey levels into logistic regression",
)
CHOSEN = "the training set's choice of these three"

# Each sweep changes one thing about this forest.
SWEPT = {"patch_size": 25, "min_samples_split": 8, "min_samples_leaf": 1, "max_patches": None}
SWEPT_REGION = "large region"
SWEEPS: dict[str, dict[str, dict[str, Any]]] = {
    "min_samples_split": {str(rows): {"min_samples_split": rows} for rows in (4, 8, 50)},
    "tests": {", ".join(tests): {"tests": tests} for tests in (["value"], ["value", "difference"], ["value", "max"])},
    "region": {region: {"region": region} for region in REGIONS},
    "patches to fit / to predict": {
        **{f"{count:,} / 150": {"fit_patches": count, "predict_patches": 150} for count in (30, 150, 1000, 10_000)},
        "all / all": {"fit_patches": None, "predict_patches": None},
    },
}


class Effort(NamedTuple):
    name: str
    patients: int | None
    sweep_trees: int
    repeats: int
    trees: int
    patches: int
    folds: int
    seeds: int


FULL = Effort("full", patients=None, sweep_trees=24, repeats=3, trees=80, patches=150, folds=10, seeds=5)
QUICK = Effort("quick", patients=30, sweep_trees=20, repeats=1, trees=30, patches=10, folds=2, seeds=1)


def kept(path: Path, compute: Callable[[], Any]) -> Any:
    """What `compute` gives, saved so that a run which was cut off can go on."""
    if not path.exists():
        path.with_suffix(".part").write_text(json.dumps(compute()))
        path.with_suffix(".part").replace(path)
    return json.loads(path.read_text())


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows)) + "\n"


def logistic() -> Pipeline:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=500))


def folds(densities: np.ndarray, patients: np.ndarray, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(densities, densities, patients))


def try_candidate(
    forest: ImageForestClassifier, images: list, grey: np.ndarray, study: Study, train: np.ndarray, test: np.ndarray
) -> Iterator[tuple[str, float, np.ndarray]]:
    """For each way to a class: its accuracy on the training films, each left out in turn, and its test answers."""
    densities, patients = study.densities[train], study.patients[train]
    forest.fit([images[index] for index in train], densities, groups=patients)
    known, new = forest.oob_decision_function_, forest.predict_proba([images[index] for index in test])
    yield VOTES, forest.oob_score_, forest.classes_[new.argmax(axis=1)]
    # The offset keeps the logarithm of a share of zero finite.
    known, new = np.log(known + 0.02), np.log(new + 0.02)
    inputs = {WEIGHED: (known, new), WITH_GREY: (np.hstack([known, grey[train]]), np.hstack([new, grey[test]]))}
    inner = folds(densities, patients, 5, forest.random_state)
    for way, (known, new) in inputs.items():
        score = np.mean(cross_val_predict(logistic(), known, densities, cv=inner) == densities)
        yield way, float(score), logistic().fit(known, densities).predict(new)


def answer_fold(
    study: Study, images: list[list], grey: np.ndarray, effort: Effort, seed: int, train: np.ndarray, test: np.ndarray
) -> dict[str, dict[str, Any]]:
    """For each way, and for the best of them: the candidate that the training films favour, and its test answers."""
    best: dict[str, dict[str, Any]] = {}
    for (region, size), candidate in zip(CANDIDATES, images, strict=True):
        forest = ImageForestClassifier(effort.trees, patch_size=size, oob_score=True, random_state=seed, device="cpu")
        forest.set_params(fit_patches=effort.patches, predict_patches=2 * effort.patches)
        for way, score, answers in try_candidate(forest, candidate, grey, study, train, test):
            choice = f"{way}; {region}; {size}-pixel patches"
            for name in (way, CHOSEN):
                if name not in best or score > best[name]["score"]:
                    best[name] = {"score": score, "choice": choice, "answers": answers.tolist()}
    return best


def cross_validate(study: Study, effort: Effort, folder: Path) -> tuple[dict[str, np.ndarray], Counter]:
    """Each method's answers (seeds, films), every one from a fit that chose its settings without that film's fold."""
    images, grey = [in_region(study.films, *candidate) for candidate in CANDIDATES], grey_levels(study.films)
    baselines = {
        "baseline: grey levels into scikit-learn's random forest": RandomForestClassifier(random_state=0),
        "baseline: grey levels into logistic regression": logistic(),
    }
    shape, choices = (effort.seeds, len(study.films)), Counter()
    answers = {name: np.empty(shape, study.densities.dtype) for name in (*baselines, VOTES, WEIGHED, WITH_GREY, CHOSEN)}
    for seed in range(effort.seeds):
        splits = folds(study.densities, study.patients, effort.folds, seed)
        for name, baseline in baselines.items():
            answers[name][seed] = cross_val_predict(baseline, grey, study.densities, cv=splits)
        for number, (train, test) in enumerate(splits):
            compute = partial(answer_fold, study, images, grey, effort, seed, train, test)
            best = kept(folder / f"fold-{seed}-{number}.json", compute)
            for name, found in best.items():
                answers[name][seed, test] = found["answers"]
            choices[best[CHOSEN]["choice"]] += 1
    return answers, choices


def accuracy_tables(study: Study, answers: dict[str, np.ndarray], choices: Counter) -> list[str]:
    rows = []
    for name, guesses in answers.items():
        right = guesses == study.densities
        by_seed = right.mean(axis=1)
        by_patient = np.bincount(study.patients, right.mean(axis=0)) / np.bincount(study.patients)
        error = by_patient.std(ddof=1) / np.sqrt(len(by_patient))
        rows.append([name, f"{by_seed.mean():.1%}", f"{by_seed.min():.1%} to {by_seed.max():.1%}", f"{error:.1%}"])
    chosen = answers[CHOSEN]
    report = ClassificationReport.from_labels(np.tile(study.densities, len(chosen)), chosen.ravel())
    confusion = [
        [label, *(f"{count / len(chosen):.1f}" for count in counts), *(f"{ratio:.3f}" for ratio in ratios)]
        for label, counts, *ratios in zip(
            report.labels, report.confusion, report.precision, report.recall, report.f_beta(1), strict=True
        )
    ]
    called = [f"called {label}" for label in report.labels]
    published = ["published best", f"{PUBLISHED:.2%}", "", ""]
    return [
        markdown(["method", "accuracy", "range over seeds", "standard error"], [*rows, published]),
        markdown(["true class", *called, "precision", "recall", "F1"], confusion),
        markdown(["the training set's choice", "folds"], [[name, str(n)] for name, n in choices.most_common()]),
    ]


def measure_setting(study: Study, effort: Effort, region: str = SWEPT_REGION, **setting: Any) -> dict[str, float]:
    """The four measures, out of bag by patient. The time is CPU time, which other programs change little."""
    images = in_region(study.films, region, SWEPT["patch_size"])
    forest = ImageForestClassifier(effort.sweep_trees, n_jobs=1, device="cpu", **SWEPT)
    forest.set_params(**{"fit_patches": effort.patches, "predict_patches": effort.patches} | setting)
    began = time.process_time()
    result = sweep(forest, {}, images, study.densities, groups=study.patients, repeats=effort.repeats, progress=False)
    seconds = (time.process_time() - began) / effort.repeats
    return {measure: float(result[measure][0]) for measure in MEASURES} | {"seconds": seconds}


def run_sweeps(study: Study, effort: Effort, folder: Path) -> dict[str, Sweep]:
    # Kernels are loaded or compiled before anything is timed.
    ImageForestClassifier(1, device="cpu").fit([study.films[0].pixels], [0]).predict([study.films[0].pixels])
    sweeps = {}
    for name, settings in SWEEPS.items():
        found = [
            kept(folder / f"{name.split()[0]}-{number}.json", partial(measure_setting, study, effort, **setting))
            for number, setting in enumerate(settings.values())
        ]
        columns = {measure: np.array([row[measure] for row in found]) for measure in MEASURES}
        sweeps[name] = Sweep({name: list(settings)}, **columns)
        sweeps[name].scored_by = "accuracy out of bag, by patient"
    return sweeps


def sweep_table(sweeps: dict[str, Sweep]) -> str:
    rows = [
        [f"{name}: {value}", f"{score:.1%}", f"{variance:.1e}", f"{nodes:,.0f}", f"{seconds:.1f}"]
        for name, result in sweeps.items()
        for value, score, variance, nodes, seconds in zip(*map(result.get, (name, *MEASURES)), strict=True)
    ]
    return markdown(["setting", "out-of-bag accuracy", "variance", "nodes", "CPU seconds"], rows)


def draw_sweeps(sweeps: dict[str, Sweep], path: Path) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    for ax, (name, result) in zip(figure.subplots(1, len(sweeps)), sweeps.items(), strict=True):
        plot.sweep(result, name, ax).child_axes[-1].set_ylabel("CPU seconds")
    save_small(figure, path)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.studies.mammograms", description=__doc__)
    parser.add_argument("images", type=Path, help="the folder with Info.txt and the PGM files")
    parser.add_argument("out", type=Path, help="for the tables and the chart; results already saved there are kept")
    parser.add_argument("--quick", action="store_true", help="a few patients and trees, to check the script")
    options = parser.parse_args(argv)
    if not (options.images / "Info.txt").is_file():
        parser.error(f"{options.images} has no Info.txt")
    effort = QUICK if options.quick else FULL
    study, saved = read_study(options.images, effort.patients), options.out / f"mammograms-{effort.name}"
    saved.mkdir(parents=True, exist_ok=True)

    tables = accuracy_tables(study, *cross_validate(study, effort, saved))
    print(*tables, sep="\n", flush=True)
    sweeps = run_sweeps(study, effort, saved)
    tables.append(sweep_table(sweeps))
    print(tables[-1])
    (options.out / "mammograms.md").write_text("\n".join(tables), encoding="utf-8")
    draw_sweeps(sweeps, options.out / "mammograms.png")


if __name__ == "__main__":
    main()
