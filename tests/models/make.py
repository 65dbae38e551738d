"""Write tiny models of the current file format, and their answers: `python -m tests.models.make`.

Run it once for each new format. The files of earlier formats stay, since they show that those still load.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gpuforest import RandomForestClassifier, RandomForestQuantileRegressor
from gpuforest._storage.files import FORMAT
from gpuforest.image import ImageForestClassifier
from tests.support.tree_tables import fit_kind, new_rows

MODELS = {
    "classifier": ("entropy", {"class_weight": {"top": 2, "low": 1}, "oob_score": True, "min_samples_leaf": 2}),
    "regressor": ("two numbers", {"max_depth": 3, "bootstrap": True, "oob_score": True}),
}
ROWS = np.arange(120).reshape(60, 2) * 37 % 101 / 101
FEW_ROWS = ROWS[:8] + 0.003


def answers(forest, rows):
    frame = pd.DataFrame(rows, columns=forest.feature_names_in_)
    return {
        "rows": rows,
        "predictions": forest.predict(frame).tolist(),
        "shares": forest.predict_proba(frame).tolist() if hasattr(forest, "classes_") else None,
        "leaves": forest.apply(frame).tolist(),
        "importances": forest.feature_importances_.tolist(),
        "first_draws": forest.estimators_samples_[-1][:10].tolist(),
    }


def image_answers(forest, images):
    return {
        "images": images,
        "predictions": forest.predict(images).tolist(),
        "shares": forest.predict_proba(images).tolist(),
        "map": forest.class_map(images[0]).tolist(),
        "oob_confusion": forest.oob_report_.confusion.tolist(),
    }


def table_model(kind, parameters):
    forest = fit_kind(kind, 150, **parameters)[0]
    return forest, answers(forest, json.loads(new_rows(30).to_json(orient="values")))


def image_model():
    """It votes on a sample of the patches, so its answers also show that those are still drawn the same way."""
    random, kinds = np.random.default_rng(0), np.arange(12) % 2
    images = [40 * (np.indices((7, 8))[kind] % 2) + random.integers(0, 90, (7, 8), np.int64) for kind in kinds]
    forest = ImageForestClassifier(12, patch_size=3, n_tests=6, max_depth=3, predict_patches=9, oob_score=True)
    forest.set_params(random_state=0).fit(images[:8], np.array(["across", "down"])[kinds[:8]])
    return forest, image_answers(forest, [image.tolist() for image in images[8:]])


def many_classes_model():
    """Its out-of-bag shares are stored sparse."""
    forest = RandomForestClassifier(3, oob_score=True, random_state=0).fit(np.arange(40)[:, None], np.arange(40) // 2)
    return forest, {"oob_shares": forest.oob_decision_function_.tolist()}


def calibrated_answers(forest):
    return {"shares": forest.predict_proba(FEW_ROWS).tolist(), "sets": forest.predict_set(FEW_ROWS).tolist()}


def calibrated_model():
    """It also has groups and a constraint."""
    forest = RandomForestClassifier(20, max_depth=2, calibrate=True, monotonic_cst=[1, 0], random_state=0)
    forest.fit(ROWS, ROWS[:, 0] + ROWS[:, 1] > 1, groups=np.arange(len(ROWS)) // 2)
    return forest, calibrated_answers(forest)


def quantile_answers(forest):
    quantiles, intervals = forest.predict(FEW_ROWS, quantiles=[0.2, 0.7]), forest.predict_interval(FEW_ROWS)
    return {"quantiles": quantiles.tolist(), "intervals": intervals.tolist()}


def quantile_model():
    """Its leaves hold medians, so it has a value for every node."""
    forest = RandomForestQuantileRegressor(20, criterion="absolute_error", max_depth=2, random_state=0)
    return forest.fit(ROWS, ROWS.sum(axis=1)), quantile_answers(forest)


def main():
    makers = {name: partial(table_model, *recipe) for name, recipe in MODELS.items()}
    makers |= {"image": image_model, "many-classes": many_classes_model}
    makers |= {"calibrated": calibrated_model, "quantile": quantile_model}
    for name, make in makers.items():
        stem = Path(__file__).parent / f"{name}-{FORMAT}"
        if stem.with_suffix(".forest").exists():
            print(f"{stem.name}.forest stays as it is, since it stands for files that users have.")
            continue
        forest, found = make()
        forest.save(stem.with_suffix(".forest"))
        stem.with_suffix(".json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
