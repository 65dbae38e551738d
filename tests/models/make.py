"""Write a tiny model of the current file format, and its answers: `python -m tests.models.make`.

Run it once for each new format. The files of earlier formats stay, since they show that those still load.
"""

import json
from pathlib import Path

import pandas as pd

from gpuforest._model_file.storage import FORMAT
from tests.tree_tables import fit_kind, new_rows

MODELS = {
    "classifier": ("entropy", {"class_weight": {"top": 2, "low": 1}, "oob_score": True, "min_samples_leaf": 2}),
    "regressor": ("two numbers", {"max_depth": 3, "bootstrap": True, "oob_score": True}),
}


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


def main():
    rows = json.loads(new_rows(30).to_json(orient="values"))
    for name, (kind, parameters) in MODELS.items():
        stem = Path(__file__).parent / f"{name}-{FORMAT}"
        if stem.with_suffix(".forest").exists():
            raise SystemExit(f"{stem.name}.forest exists. It stands for files that users have, so it must not change.")
        forest = fit_kind(kind, 150, **parameters)[0]
        forest.save(stem.with_suffix(".forest"))
        stem.with_suffix(".json").write_text(json.dumps(answers(forest, rows)) + "\n")


if __name__ == "__main__":
    main()
