"""Attributes that cost nothing until they are used."""

import sys
from collections import UserList
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

# Attributes that take a pass over all the trees, or an array of rows x classes, and a cheap one that each comes with.
COSTLY = {"feature_importances_": "n_features_in_", "oob_decision_function_": "oob_score_"}


class LazyList(UserList):
    """A list that makes each item when it is first read, and all of them before it is changed or compared."""

    def __init__(self, make: Callable[[int], Any], length: int) -> None:
        self._make, self._numbers = cache(make), range(length)

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return list(map(self._make, self._numbers))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So it passes `isinstance`. A real subclass would look empty to compiled code that reads lists directly."""
        return list

    def __len__(self) -> int:
        return len(vars(self).get("data", self._numbers))

    def __getitem__(self, index: Any) -> Any:
        if "data" in vars(self):
            return self.data[index]
        chosen = self._numbers[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)

    def copy(self) -> Any:
        return list(self)

    __copy__ = copy

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return list, (self.data,)

    def __repr__(self) -> str:
        return f"<list of {len(self):,}, made on demand>"

    def __str__(self) -> str:
        return str(self.data)


def cheap_names(estimator: Any) -> list[str]:
    """A `__dir__`. Like scikit-learn's it lists only the attributes that exist, but it works none of them out."""
    pending = {name for name in COSTLY if hasattr(type(estimator), name)}
    names = [name for name in object.__dir__(estimator) if name not in pending and hasattr(estimator, name)]
    # `inspect.getmembers`, by which a notebook shows an estimator, reads whatever is listed. Tab completion does not.
    if sys._getframe(1).f_globals.get("__name__") == "inspect":
        return names
    return names + [name for name in pending if hasattr(estimator, COSTLY[name])]
