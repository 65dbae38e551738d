"""One interface over every library, set to grow the same kind of forest.

All but fastforest use bootstrap samples and leaves of one row or more. Each keeps its own way of finding splits. An
adapter imports its library when it is made, so imports are never timed; converting the input always is.
"""

import math
import pickle
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Settings(NamedTuple):
    trees: int
    max_depth: int | None
    threads: int
    n_features: int
    is_regression: bool

    @property
    def features_per_node(self) -> int:
        # A count, because the libraries round a square root differently.
        return self.n_features if self.is_regression else math.isqrt(self.n_features)


class Adapter:
    """A library with scikit-learn's interface; the others override what differs."""

    module: str
    is_ours = False
    needs_gpu = False
    can_fit = True
    approximates = False
    counts_nodes_quickly = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.library = import_module(self.module)
        self.model: Any = None

    @classmethod
    def is_installed(cls) -> bool:
        return find_spec(cls.module.partition(".")[0]) is not None

    def options(self) -> dict[str, Any]:
        return {"n_jobs": self.settings.threads}

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        settings = self.settings
        forest = self.library.RandomForestRegressor if settings.is_regression else self.library.RandomForestClassifier
        self.model = forest(
            n_estimators=settings.trees,
            max_depth=settings.max_depth,
            max_features=settings.features_per_node,
            random_state=0,
            **self.options(),
        ).fit(X, y)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict_proba(X)

    def n_nodes(self) -> int:
        return sum(tree.tree_.node_count for tree in self.model.estimators_)

    def saved_bytes(self) -> int:
        # Through a file, so that a model of gigabytes is not held twice.
        with tempfile.TemporaryFile() as file:
            pickle.dump(self.model, file, protocol=5)
            return file.tell()


class GpuforestCpu(Adapter):
    module = "gpuforest"
    is_ours = True

    def options(self) -> dict[str, Any]:
        return {"n_jobs": self.settings.threads, "device": "cuda" if self.needs_gpu else "cpu"}

    def n_nodes(self) -> int:
        return int(self.model.n_nodes_)


class GpuforestCuda(GpuforestCpu):
    needs_gpu = True


class ScikitLearn(Adapter):
    module = "sklearn.ensemble"


class Intelex(Adapter):
    """Splits on 256 fixed bins, its default."""

    module = "sklearnex.ensemble"

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        super().fit(X, y)
        if not hasattr(self.model, "_onedal_estimator"):
            raise RuntimeError("scikit-learn-intelex fell back to scikit-learn")


class Cuml(Adapter):
    """Splits on 128 fixed bins, its default. Older releases reject an unlimited depth."""

    module = "cuml.ensemble"
    needs_gpu = True

    def options(self) -> dict[str, Any]:
        return {"output_type": "numpy"}

    def n_nodes(self) -> int:
        model = self.model.as_treelite()
        return sum(int(model.get_tree_accessor(i).get_field("num_nodes")[0]) for i in range(model.num_tree))


class Ydf(Adapter):
    """Scores class splits by entropy: it has no Gini criterion."""

    module = "ydf"

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        settings, task = self.settings, self.library.Task
        self.model = self.library.RandomForestLearner(
            label="y",
            task=task.REGRESSION if settings.is_regression else task.CLASSIFICATION,
            num_trees=settings.trees,
            max_depth=-1 if settings.max_depth is None else settings.max_depth + 1,  # Its root is at depth 1.
            num_candidate_attributes=settings.features_per_node,
            min_examples=1,
            winner_take_all=False,
            compute_oob_performances=False,
            num_threads=settings.threads,
            random_seed=0,
        ).train({"x": X, "y": y}, verbose=0)
        if not settings.is_regression:
            self.classes = np.array([int(label) for label in self.model.label_classes()])

    def predict(self, X: np.ndarray) -> np.ndarray:
        scores = self.predict_proba(X)
        if self.settings.is_regression:
            return scores
        return self.classes[(scores > 0.5).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict({"x": X}, num_threads=self.settings.threads)

    def n_nodes(self) -> int:
        return self.model.num_nodes()

    def saved_bytes(self) -> int:
        return len(self.model.serialize())


class OpenCv(Adapter):
    """Caps the depth at 25 whatever is asked, and fits on one thread."""

    module = "cv2"
    counts_nodes_quickly = False
    DEPTH_CAP = 25

    @classmethod
    def is_installed(cls) -> bool:
        return super().is_installed() and hasattr(import_module("cv2"), "ml")  # From version 5, contrib wheels only.

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        cv2, settings = self.library, self.settings
        cv2.setNumThreads(settings.threads)
        cv2.setRNGSeed(0)
        self.model = cv2.ml.RTrees_create()
        self.model.setMaxDepth(settings.max_depth or self.DEPTH_CAP)
        self.model.setMinSampleCount(1)
        self.model.setRegressionAccuracy(0)
        self.model.setActiveVarCount(settings.features_per_node)
        self.model.setTermCriteria((cv2.TERM_CRITERIA_MAX_ITER, settings.trees, 0))
        self.model.train(X, cv2.ml.ROW_SAMPLE, y)  # int32 labels mean classes, float32 regression.

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X)[1].ravel()

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        # Vote counts under a row of labels: the nearest it has, and not charged for turning them into shares.
        return self.model.getVotes(X, 0)

    def n_nodes(self) -> int:
        # Its Python binding shows no nodes, but the saved text gives each a depth.
        return self._saved_text().count(b" depth:")

    def saved_bytes(self) -> int:
        return len(self._saved_text())

    def _saved_text(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "forest.yml"
            self.model.save(str(path))
            return path.read_bytes()


class FastForest(Adapter):
    """Keeps its defaults but for the number of trees, so it samples rows and grows smaller trees."""

    module = "fastforest"
    approximates = True

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        forest = self.library.FastForest if self.settings.is_regression else self.library.FastForestClassifier
        self.model = forest(n_trees=self.settings.trees, seed=0).fit(X, y)

    def n_nodes(self) -> int:
        return int(self.model.tree_node_counts_.sum())

    def saved_bytes(self) -> int:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "forest.ffm"
            self.model.save(path)
            return path.stat().st_size


class NvForest(Adapter):
    """Inference only, on the CPU, of a forest that scikit-learn grew. Its threads follow OMP_NUM_THREADS."""

    module = "nvforest"
    can_fit = False

    def adopt(self, forest: Any) -> None:
        self.classes = getattr(forest, "classes_", None)
        self.node_count = sum(tree.tree_.node_count for tree in forest.estimators_)
        self.model = self.library.load_from_sklearn(forest, device="cpu", precision="single")

    def predict(self, X: np.ndarray) -> np.ndarray:
        predictions = self.model.predict(X).ravel()
        return predictions if self.classes is None else self.classes[predictions]

    def n_nodes(self) -> int:
        return self.node_count


ADAPTERS: dict[str, type[Adapter]] = {
    "gpuforest-cpu": GpuforestCpu,
    "gpuforest-cuda": GpuforestCuda,
    "scikit-learn-intelex": Intelex,
    "scikit-learn": ScikitLearn,
    "ydf": Ydf,
    "opencv": OpenCv,
    "fastforest": FastForest,
    "nvforest": NvForest,
    "cuml": Cuml,
}
