"""Numbers and records as text."""

from collections.abc import Sequence

from benchmarks.harness.results import Record

ABSENT = "-"


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{three_digits(seconds / size)} {unit}"
    return f"{three_digits(seconds * 1e6)} µs"


def quantity(value: float | None) -> str:
    if value is None:
        return ABSENT
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{three_digits(value / size)}{suffix}"
    return three_digits(value)


def megabytes(n_bytes: int | None) -> str:
    return ABSENT if n_bytes is None else f"{three_digits(n_bytes / 1e6)} MB"


def quality(record: Record) -> str:
    if "rmse" in record:
        return f"RMSE {record['rmse']:.4g}"
    return f"{record['accuracy']:.4f}" if "accuracy" in record else ABSENT


def exceeded_limit(record: Record, step: str) -> float | None:
    """The time limit, if it ended the job before `step` had any result."""
    stopped_here = record["status"] == "timeout" and record["step"] == step and step not in record
    return record["step_limit"] if stopped_here else None


def step_time(record: Record, step: str) -> str:
    if step in record:
        return duration(record[step]["seconds"]) + ("†" if record[step].get("warm") == [] else "")
    if limit := exceeded_limit(record, step):
        return f"> {limit:g} s"
    return ABSENT


def problem(record: Record) -> str:
    if record["status"] == "timeout":
        return f"{record['step']} > {record['step_limit']:g} s"
    return "" if record["status"] == "ok" else f"{record['status']}: {record['reason']}"


def summary_line(record: Record) -> str:
    facts = [f"{step} {step_time(record, step)}" for step in ("fit", "predict", "one_row", "process") if step in record]
    facts += [f"{kind} {megabytes(record[key])}" for kind in ("scratch", "saved") if (key := f"{kind}_bytes") in record]
    facts += [quality(record), problem(record)]
    text = ", ".join(fact for fact in facts if fact not in ("", ABSENT))
    return f"{record['part']:8}{record['case']:22}{record['library']:22}{text or 'ok'}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
