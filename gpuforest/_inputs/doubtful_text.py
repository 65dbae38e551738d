"""Text that is hardly meant as categories. Each function takes the number of rows that have each value."""

import heapq
import itertools
import re

import numpy as np

from .columns import Kind, as_objects
from .levels import examples
from .spellings import ANY_VALUE, GAP, LEADING_ZERO, NUMBER, READERS, matching, strays

# Text is nearly all distinct with a level for this share of its rows, if it has this many.
DISTINCT_SHARE, FEWEST_ROWS = 0.9, 50
# So few words among so many numbers or dates are more likely marks for "unknown" than levels.
MOST_STRAYS, FEWEST_SPELT = 3, 20
# Dates are hardly ever codes, so among them one value in this many may be such a mark.
TIMES_PER_STRAY = 10

# Spellings for people. They are not read, since 1,234 and 01/02/2024 each mean two things.
AMOUNT = r"[+-]?[$€£¥]? ?-?(?:\d{1,3}(?:[,.]\d{3})+|\d+)(?:[.,]\d+)?(?: ?[%$€£¥])?"
ANY_NUMBER = re.compile(f"{NUMBER.pattern}|{AMOUNT}", NUMBER.flags)
DAY, MONTH, YEAR = r"(?:0?[1-9]|[12]\d|3[01])", "(?:0?[1-9]|1[0-2])", r"(?:1[6-9]|2[01])\d\d"
# Beside a day and a month, a year may be of another calendar, as the Thai 2567 is.
ANY_ERA = r"[12]\d{3}"
MONTH_NAME = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t(?:ember)?)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?)"
)
NAMED_DAY, BREAK, ANY_YEAR = f"{DAY}(?:st|nd|rd|th)?", "[ ,./-]{0,2}", rf"(?:{YEAR}|\d\d)"
CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-5]\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\.?)?(?:z|[+-]\d\d:?\d\d)?"
DAYS = (
    f"{DAY}[/.-]{DAY}[/.-]{ANY_ERA}",
    f"{ANY_ERA}[/.-]{MONTH}[/.-]{DAY}",
    # Without their zeros, these would also be version numbers.
    rf"{DAY}/{DAY}/\d\d|(?=\d\d.\d\d){DAY}[.-]{DAY}[.-]\d\d",
    f"{MONTH}[/-]{YEAR}|{YEAR}[/-]{MONTH}|{YEAR}-?(?:w[0-5]\\d|q[1-4])",
    f"(?:{NAMED_DAY}{BREAK})?{MONTH_NAME}{BREAK}{ANY_YEAR}",
    f"{MONTH_NAME}{BREAK}{NAMED_DAY}(?:{BREAK}{ANY_YEAR})?",
    f"(?:{YEAR}{BREAK}{MONTH_NAME}{BREAK}{DAY}|{NAMED_DAY}{BREAK}{MONTH_NAME})",
)
WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
ANY_TIME = re.compile(
    rf"(?:{WEEKDAY})?(?:{'|'.join(DAYS)})(?:,?(?:[ T:]| at ){CLOCK}.*)?"
    rf"|(?:{YEAR}\d{{4}} |-?\d+ days? \+?)?{CLOCK}|{YEAR}\d{{4}}T\d{{4,6}}z?",
    re.IGNORECASE,
)


def _few_strays(pattern: re.Pattern[str], rows: dict[str, int], most: int = MOST_STRAYS) -> list[str] | None:
    """The values that lack the pattern, or None unless nearly all of many have it."""
    words = sorted(itertools.islice(strays(pattern, rows), most + 1))
    return words if len(words) <= most and len(rows) - len(words) >= FEWEST_SPELT else None


def vet_plain_text(rows: dict[str, int], label: str) -> str | None:
    """Refuse times that stayed text, and numbers too if new ones will come: as new levels they tell a forest nothing.

    Returns a warning for other such numbers.
    """
    if (words := _few_strays(ANY_TIME, rows, max(MOST_STRAYS, len(rows) // TIMES_PER_STRAY))) is not None:
        unread = words[:2] + _unread(rows, words)
        raise ValueError(
            f"The text in {label} looks like dates or times, but values such as {examples(unread)} "
            "cannot be read as such, and as categories they would have no order. Convert the column, as "
            "pandas.to_datetime does with a format, or if it is meant so, declare it categorical."
        )
    # Plain numbers that are still text are codes, such as postcodes.
    if (words := _few_strays(ANY_NUMBER, rows)) is None or not (unread := sorted(strays(NUMBER, rows))):
        return None
    has_lone_number = any(count == 1 and ANY_NUMBER.fullmatch(text.strip()) for text, count in rows.items())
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


def _unread(rows: dict[str, int], words: list[str]) -> list[str]:
    """A few values, besides the words, that are not of the kind, date or time of day, that most can be read as."""
    marks = set(words)
    texts = as_objects([text for text in strays(GAP, rows) if text not in marks])
    read = max((READERS[kind](texts).places for kind in (Kind.DATES, Kind.DURATIONS)), key=len)
    return heapq.nsmallest(3, np.delete(texts, read[matching(ANY_VALUE, texts[read])]))


def doubt_of_distinct(rows: dict[str, int], label: str) -> str | None:
    n_rows = sum(rows.values())
    if n_rows < FEWEST_ROWS or len(rows) < DISTINCT_SHARE * n_rows:
        return None
    return (
        f"The text in {label} is nearly all distinct: {n_rows:,} rows have {len(rows):,} values, such as "
        f"{examples(heapq.nsmallest(3, rows))}. As categories they tell nothing about new rows. Drop the column "
        "if it holds identifiers or free text, and convert it if it holds numbers or dates in another spelling."
    )
