"""Finding columns by name, index or mask. Messages follow scikit-learn's where it has one."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

SHOWN_NAMES = 5

# pandas' column labels that are no names: integers as they are, and any others, such as floats or tuples, as text.
Labels = list[int] | list[str]


def column_label(names: Any, feature: int) -> str:
    return f"column {feature}" if names is None else f"column {names[feature]!r}"


def names_and_labels(columns: list[Any]) -> tuple[list[str] | None, Labels | None]:
    """A frame has one or the other. As in scikit-learn, only strings are names."""
    are_strings = {isinstance(name, str) for name in columns}
    if len(are_strings) > 1:
        raise TypeError(
            "Feature names are only supported if all input features have string names, but X has "
            f"{sorted({type(name).__qualname__ for name in columns})} as column name types. Convert them all to "
            "strings, for example with X.columns = X.columns.astype(str)."
        )
    if True in are_strings:
        return list(map(str, columns)), None
    if all(isinstance(label, int | np.integer) for label in columns):
        return None, list(map(int, columns))
    labels = list(map(_spelt, columns))
    if len(set(labels)) < len(labels):
        raise ValueError(f"X has several columns whose label reads {Counter(labels).most_common(1)[0][0]}.")
    return None, labels


def _spelt(label: Any) -> str:
    return f"({', '.join(map(_spelt, label))})" if isinstance(label, tuple) else str(label)


def match_columns(
    fitted_names: list[str] | None, fitted_labels: Labels | None, names: list[str] | None, labels: Labels | None
) -> list[int] | None:
    """The place in a table of each fitted column, or None if columns are to be taken in their order."""
    fitted, given = fitted_names or fitted_labels, names or labels
    if fitted == given:
        return None
    if fitted and given:
        if not (isinstance(fitted[0], int) or isinstance(given[0], int)):
            return _match_names(fitted, given)
        _check_label_order(list(map(str, fitted)), list(map(str, given)))
    if names and not fitted_names:
        warnings.warn("X has feature names, but the forest was fitted without feature names", stacklevel=3)
    elif fitted_names and not names:
        message = "X does not have valid feature names, but the forest was fitted with feature names"
        warnings.warn(message, stacklevel=3)
    return None


def _match_names(fitted: list[Any], given: list[Any]) -> list[int]:
    places = {name: place for place, name in enumerate(given)}
    if places.keys() != set(fitted):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            + _listing("Feature names unseen at fit time", places.keys() - fitted)
            + _listing("Feature names seen at fit time, yet now missing", set(fitted) - places.keys())
        )
    return [places[name] for name in fitted]


def _check_label_order(fitted: list[str], given: list[str]) -> None:
    """Integer labels may be names or mere positions, so one that has moved has no safe reading."""
    if len(fitted) != len(given):
        return
    shared, pairs = set(fitted) & set(given), zip(fitted, given, strict=True)
    if list(map(str, range(len(fitted)))) in (fitted, given):
        # pandas numbers the columns of a file with no header, and the other table may have lost one, such as y.
        pairs = zip(*([label for label in labels if label in shared] for labels in (fitted, given)), strict=True)
    for old, new in pairs:
        if old != new and (old in shared or new in shared):
            raise ValueError(
                f"X has its columns in another order than in fit: the label {new} is where {old} was. Integer labels "
                "are not matched as names. Restore the order, or fit with X.columns = X.columns.astype(str)."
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
