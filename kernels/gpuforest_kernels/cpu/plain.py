"""The commonest forests, which get kernels of their own. These leave out the code of every option that is fixed here.

That spares a first run much of its compiling. Options that a search over parameters would vary are not fixed, since
it would then compile both kernels.
"""

from typing import Any, ClassVar

from ..arrays import CodedMatrix, GrowthParams, Trees

OBJECTIVES = "gini", "squared_error"


class PlainMatrix(CodedMatrix):
    fixed: ClassVar = {"n_ranks": 0}


class PlainGrowth(GrowthParams):
    fixed: ClassVar = {"n_outputs": 1, "random_cuts": False, "accuracy": 0.0, "is_constrained": False}


class PlainTrees(Trees):
    fixed: ClassVar = {"categorical": False, "max_surrogates": 0, "is_wide": False}


def fits(kind: Any, bundle: Any) -> bool:
    return all(getattr(bundle, name) == value for name, value in kind.fixed.items())


def plainest(coded: CodedMatrix, growth: GrowthParams) -> tuple[CodedMatrix, GrowthParams]:
    if growth.objective.name in OBJECTIVES and fits(PlainMatrix, coded) and fits(PlainGrowth, growth):
        return PlainMatrix(*coded), PlainGrowth(*growth)
    return coded, growth
