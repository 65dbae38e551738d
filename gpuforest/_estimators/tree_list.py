"""`estimators_`: a forest's trees as a list, and a forest made from such a list."""

from collections.abc import Iterable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from .._execution import RunOptions
from .._model import FittedForest
from .._trees.joining import join_trees
from .lazy import LazyList
from .tree import Tree


def _changing(method: Any) -> Any:
    """A method of `list` that changes it. The forest takes the result first, so a refused change is not made."""

    def change(self: "TreeList", *arguments: Any, **keywords: Any) -> Any:
        if not self.is_current(self._forest):
            raise RuntimeError("The forest's trees have changed since this list was read. Read estimators_ again.")
        trees = list(self)
        result = method(trees, *arguments, **keywords)
        self._forest.estimators_ = trees
        self.data, self._fitted = trees, self._forest._fitted
        return self if result is trees else result

    return change


class TreeList(LazyList):
    """Changing it changes the forest. It keeps its trees if the forest is fitted again."""

    def __init__(self, forest: Any) -> None:
        self._forest, self._fitted = forest, forest._fitted
        super().__init__(partial(_tree, self._fitted, forest._options()), self._fitted.n_trees)

    def is_current(self, forest: Any) -> bool:
        return vars(forest).get("_fitted") is self._fitted

    append, extend, insert, remove, pop, clear, sort, reverse = map(
        _changing, (list.append, list.extend, list.insert, list.remove, list.pop, list.clear, list.sort, list.reverse)
    )
    __setitem__, __delitem__, __iadd__, __imul__ = map(
        _changing, (list.__setitem__, list.__delitem__, list.__iadd__, list.__imul__)
    )


def _given_trees(fitted: FittedForest) -> "WeakValueDictionary[int, Tree]":
    """Those that a forest was made from, while the user holds them. Each keeps its earlier forest in memory."""
    return fitted.cached("given trees", WeakValueDictionary)


def _tree(fitted: FittedForest, options: RunOptions, index: int) -> Tree:
    return _given_trees(fitted).get(index) or fitted.cached(("tree", index), lambda: Tree(fitted, index, options))


def forest_of(trees: Iterable[Any], current: FittedForest | None, classifies: bool) -> FittedForest:
    """The forest of these trees, which is `current` if they are just its own."""
    if not (trees := list(trees)):
        raise ValueError("estimators_ needs at least one tree.")
    for tree in trees:
        if not isinstance(tree, Tree):
            raise TypeError(f"estimators_ takes the trees of gpuforest's forests. Got {type(tree).__name__}.")
    parts = [tree._with_rows() for tree in trees]
    if parts[0].is_classifier != classifies:
        raise ValueError("A classifier and a regressor cannot take each other's trees.")
    is_as_long = current is not None and len(trees) == current.n_trees
    if current and is_as_long and all(tree is _tree(current, tree._options, index) for index, tree in enumerate(trees)):
        return current
    fitted = join_trees(parts)
    _given_trees(fitted).update(enumerate(trees))
    return fitted
