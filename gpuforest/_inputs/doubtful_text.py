"""Text that is hardly meant as categories. Each function takes the number of rows that have each value."""

import heapq
import itertools
import re

import numpy as np

from .columns import Kind, as_objects
from .levels import examples
from .spellings import AMOUNT, ANY_TIME, GAP, LEADING_ZERO, NUMBER, READERS, strays

# Text is nearly all distinct with a level for this share of its rows, if it has this many.
DISTINCT_SHARE, FEWEST_ROWS = 0.9, 50
# So few words among so many numbers or dates are more likely marks for "unknown" than levels.
MOST_STRAYS, FEWEST_SPELT = 3, 20
ANY_NUMBER = re.compile(f"{NUMBER.pattern}|{AMOUNT.pattern}", NUMBER.flags)


def _few_strays(pattern: re.Pattern[str], rows: dict[str, int]) -> list[str] | None:
    """The values that lack the pattern, or None unless nearly all of many have it."""
    words = sorted(itertools.islice(strays(pattern, rows), MOST_STRAYS + 1))
    return words if len(words) <= MOST_STRAYS and len(rows) - len(words) >= FEWEST_SPELT else None


def vet_plain_text(rows: dict[str, int], label: str) -> str | None:
    """Refuse numbers and times that stayed text if new ones will come, since as new levels those tell a forest nothing.

    Returns a warning for other such numbers.
    """
    if (words := _few_strays(ANY_TIME, rows)) is not None:
        raise ValueError(
            f"The text in {label} looks like dates or times, but values such as {examples(words or _unread(rows))} "
            "cannot be read as such, and as categories they would have no order. Convert the column, as "
            "pandas.to_datetime does with a format, or if it is meant so, declare it categorical."
        )
    # Plain numbers that are still text are codes, such as postcodes.
    if (words := _few_strays(ANY_NUMBER, rows)) is None or not (unread := sorted(strays(NUMBER, rows))):
        return None
    has_lone_number = any(count == 1 and text.strip() not in words for text, count in rows.items())
    if has_lone_number and not any(map(LEADING_ZERO.fullmatch, rows)):
        raise ValueError(
            f"The text in {label} looks like numbers, but values such as {examples(unread[:3])} cannot be read as "
            "numbers. Convert them, or make them missing. If they are codes, declare the column categorical."
        )
    if unread == words:
        return (
            f"The values of {label} are numbers but for {examples(words)}, so it is read as categories with no "
            "order. Make those values missing, or if it is meant so, declare the column categorical."
        )
    return (
        f"The text in {label} looks like numbers, such as {examples(unread[:3])}, but in this spelling it is read as "
        "categories with no order. Convert it to numbers, or if it is meant so, declare the column categorical."
    )


def _unread(rows: dict[str, int]) -> list[str]:
    """A few of the values that are not of the kind, date or time of day, that most can be read as."""
    texts = as_objects(list(strays(GAP, rows)))
    read = max((READERS[kind](texts).places for kind in (Kind.DATES, Kind.DURATIONS)), key=len)
    return heapq.nsmallest(3, np.delete(texts, read))


def doubt_of_distinct(rows: dict[str, int], label: str) -> str | None:
    n_rows = sum(rows.values())
    if n_rows < FEWEST_ROWS or len(rows) < DISTINCT_SHARE * n_rows:
        return None
    return (
        f"The text in {label} is nearly all distinct: {n_rows:,} rows have {len(rows):,} values, such as "
        f"{examples(heapq.nsmallest(3, rows))}. As categories they tell nothing about new rows. Drop the column "
        "if it holds identifiers or free text, and convert it if it holds numbers or dates in another spelling."
    )
