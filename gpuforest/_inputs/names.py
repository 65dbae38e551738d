"""Finding columns by name, index or mask. Messages follow scikit-learn's where it has one."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

SHOWN_NAMES = 5


def column_label(names: Any, feature: int) -> str:
    return f"column {feature}" if names is None else f"column {names[feature]!r}"


def match_names(fitted: Sequence[str] | None, given: list[str] | None) -> list[int] | None:
    """The place among `given` of each fitted column, or None if columns are to be taken in their order."""
    if fitted == given:
        return None
    if fitted is None:
        warnings.warn("X has feature names, but the forest was fitted without feature names", stacklevel=3)
        return None
    if given is None:
        message = "X does not have valid feature names, but the forest was fitted with feature names"
        warnings.warn(message, stacklevel=3)
        return None
    places = {name: place for place, name in enumerate(given)}
    if places.keys() != set(fitted):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + _listing("Feature names unseen at fit time", places.keys() - fitted)
            + _listing("Feature names seen at fit time, yet now missing", set(fitted) - places.keys())
        )
    return [places[name] for name in fitted]


def check_label_order(fitted: list[int] | None, given: list[int] | None) -> None:
    """Integer labels may be names or mere positions, so the same ones in another order have no safe reading."""
    if fitted and given and fitted != given and set(fitted) == set(given):
        place = next(place for place, label in enumerate(given) if label != fitted[place])
        raise ValueError(
            f"X has its columns in another order than in fit: the label {given[place]} is where {fitted[place]} was. "
            "Only string names are matched by name. Restore the order, or fit with X.columns = X.columns.astype(str)."
        )


def _listing(title: str, names: set[str]) -> str:
    shown = sorted(names)[:SHOWN_NAMES] + ["..."] * (len(names) > SHOWN_NAMES)
    return f"{title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""


def chosen_features(choice: Any, names: list[str] | None, n_features: int) -> set[int] | None:
    """The features that `categorical_features` picks, or None if it leaves that to their types."""
    if isinstance(choice, str) and choice == "from_dtype":
        return None
    if choice is None:
        return set()
    # An iterator would be empty in the next fit.
    is_collection = np.iterable(choice) and not isinstance(choice, str | bytes | dict | Iterator)
    entries: list[Any] = list(choice) if is_collection else [None]
    types = set(map(type, entries))
    if not entries:
        return set()
    if types <= {bool, np.bool_}:
        if len(entries) != n_features:
            raise ValueError(f"categorical_features is a mask of {len(entries)}, but X has {n_features} features.")
        return set(np.flatnonzero(entries).tolist())
    if all(issubclass(entry_type, str) for entry_type in types):
        if names is None:
            raise ValueError("categorical_features has names, but X has no column names. Give indices or a mask.")
        if unknown := sorted(set(map(str, entries)) - set(names)):
            raise ValueError(f"categorical_features names columns that X does not have: {unknown}.")
        wanted = set(entries)
        return {feature for feature, name in enumerate(names) if name in wanted}
    if bool not in types and all(issubclass(entry_type, int | np.integer) for entry_type in types):
        if outside := [int(index) for index in entries if not 0 <= index < n_features]:
            raise ValueError(f"categorical_features must be indices from 0 to {n_features - 1}, got {outside}.")
        return set(map(int, entries))
    raise ValueError(
        f'categorical_features must be "from_dtype", None, or a list of names, indices or booleans, got {choice!r}.'
    )
