"""The report's sections as Markdown. Each is empty when the results have nothing for it."""

from collections.abc import Callable, Iterator

from benchmarks.harness.adapters import ADAPTERS
from benchmarks.harness.formats import (
    ABSENT,
    duration,
    markdown_table,
    megabytes,
    problem,
    quality,
    quantity,
    step_time,
)
from benchmarks.harness.plan import GPU_CASES
from benchmarks.harness.ratios import geometric_mean, speedup
from benchmarks.harness.results import Record, Results

STEPS = {"fit": "fit", "predict": "batch predict", "one_row": "one row"}
OURS = [name for name, adapter in ADAPTERS.items() if adapter.is_ours]
FOOTNOTES = {
    "†": "† The first call, too slow to repeat. Other times are medians of warm calls.",
    "‡": "‡ Against the fastest peer that finished; another, stopped by its time limit, is not ruled out.",
    "opencv": "OpenCV caps the depth at 25, fits on one thread and saves its model as text.",
    "fastforest": "fastforest keeps its defaults but for the number of trees: it samples rows and grows smaller trees.",
    "nvforest": "nvForest predicts with scikit-learn's forest, on the CPU.",
}


def cases(results: Results, part: str) -> dict[str, dict[str, Record]]:
    """Case, then library, to record."""
    grouped: dict[str, dict[str, Record]] = {}
    for record in results["records"]:
        if record["part"] == part:
            grouped.setdefault(record["case"], {})[record["library"]] = record
    return {name: {library: case[library] for library in ADAPTERS if library in case} for name, case in grouped.items()}


def setup(results: Results) -> str:
    shared, hardware = results["setup"], results["setup"]["hardware"]
    runs = [results["runs"][i] for i in sorted({record["run"] for record in results["records"]})]
    versions = sorted({f"{name} {version}" for run in runs for name, version in run["versions"].items()})
    commits = sorted({run["commit"] for run in runs if run["commit"]}) or ["unknown"]
    return (
        f"{hardware['cpu']}, {hardware['cores']} cores, {hardware['memory_gb']} GB, {hardware['gpu'] or 'no GPU'}. "
        f"{shared['trees']} trees, {shared['threads']} threads. Commit {', '.join(commits)}.\n"
        f"Versions: {', '.join(versions)}."
        + ("" if shared["scale"] == 1 else f"\n**A rehearsal, with the rows scaled by {shared['scale']:g}.**")
    )


def summary(results: Results) -> str:
    blocks = []
    for library in OURS:
        speedups = {
            name: [speedup(case, library, step) for step in STEPS] for name, case in cases(results, "speed").items()
        }
        rows = [[name, *(str(one or ABSENT) for one in row)] for name, row in speedups.items() if any(row)]
        if rows:
            columns = [[one for one in column if one] for column in zip(*speedups.values(), strict=True)]
            rows.append(["**geometric mean**", *(str(geometric_mean(ones)) if ones else ABSENT for ones in columns)])
            table = markdown_table(["table", *STEPS.values()], rows)
            blocks.append(f"The fastest peer's time divided by that of {library}:\n\n{table}")
    return "\n\n".join(blocks + _beside_fastforest(results))


def _beside_fastforest(results: Results) -> list[str]:
    libraries = "gpuforest-cpu", "fastforest"
    rows = [
        [
            name,
            *(
                str(one._replace(peer="")) if (one := speedup(case, libraries[0], step, True)) else ABSENT
                for step in STEPS
            ),
            *(quality(case[library]) for library in libraries),
        ]
        for name, case in cases(results, "speed").items()
        if case.keys() >= set(libraries)
    ]
    header = ["table", *STEPS.values(), *(f"{name}: accuracy or RMSE" for name in libraries)]
    lead = "fastforest approximates a forest, so it is compared apart. Its time divided by that of gpuforest-cpu:"
    return [f"{lead}\n\n{markdown_table(header, rows)}"] if rows else []


def speed(results: Results) -> str:
    return _times_table(results, "speed", "table")


def curves(results: Results) -> str:
    trees = {record["trees"] for record in results["records"] if record["part"] == "curves"}
    return f"Generated tables, {min(trees)} trees.\n\n{_times_table(results, 'curves', 'point')}" if trees else ""


def memory(results: Results) -> str:
    rows = []
    for label, record, case in _labelled_records(results, "memory"):
        allowance = record.get("allowance_bytes") if record["library"] in OURS else None
        sizes = [megabytes(record.get("scratch_bytes")), megabytes(allowance)]
        sizes += [_size_and_share(record, case.get("scikit-learn", {}), key) for key in ("held_bytes", "saved_bytes")]
        rows.append([label, record["library"], *sizes, quantity(record.get("nodes"))])
    header = ["table", "library", "peak beyond input and model", "allowance", "model in memory", "saved", "nodes"]
    note = (
        "Resident host memory. The model in memory is all that the fit still holds when it returns, allocator\n"
        "pools included. In brackets: the share of scikit-learn's size."
    )
    return f"{markdown_table(header, rows)}\n\n{note}" if rows else ""


def stages(results: Results, part: str = "stages") -> str:
    rows = [
        [name, library, step, ", ".join(f"{stage} {duration(spent)}" for stage, spent in seconds.items())]
        for name, case in cases(results, part).items()
        for library, record in case.items()
        for step, seconds in record.get("stages", {}).items()
        if seconds
    ]
    return markdown_table(["table", "library", "call", "stages"], rows) if rows else ""


def startup(results: Results) -> str:
    rows = []
    for _, record, _ in _labelled_records(results, "startup"):
        has_kernels = record["library"] in OURS and "process" in record
        first = duration(record["process"]["first"]) if has_kernels else ABSENT
        rows.append([record["library"], step_time(record, "process"), first])
    return (
        markdown_table(["import, fit and predict on digits", "new process", "no kernels cached"], rows) if rows else ""
    )


def gpu(results: Results) -> str:
    """Names its own hardware, since it usually comes from another machine than the other sections."""
    measured = cases(results, "gpu")
    if not measured:
        return ""
    calls = [("fit", name) for name in GPU_CASES] + [("predict", next(iter(GPU_CASES)))]
    rows = [
        [
            f"fit {name}" if step == "fit" else "predict 500,000 rows, depth 16",
            library,
            *_time_cells(record, step),
            quality(record),
            quantity(record.get("nodes")),
            str(speedup(measured[name], library, step) or ABSENT) if library in OURS else "",
        ]
        for step, name in calls
        for library, record in measured.get(name, {}).items()
    ]
    header = ["case", "library", "time", "first call", "rows/s", "accuracy", "nodes", "speed-up"]
    return "\n\n".join(filter(None, [setup(results), markdown_table(header, rows), stages(results, "gpu")]))


def problems(results: Results) -> str:
    return "\n".join(
        f"- {record['part']}, {record['case']}, {record['library']}: {problem(record)}"
        for record in results["records"]
        if record["status"] != "ok"
    )


SECTIONS: dict[str, Callable[[Results], str]] = {
    section.__name__: section for section in (setup, summary, speed, memory, stages, startup, curves, gpu, problems)
}


def render(results: Results) -> dict[str, str]:
    rendered = {}
    for name, section in SECTIONS.items():
        if text := section(results):
            table_lines = "".join(line for line in text.splitlines() if line.startswith("|"))
            rendered[name] = "\n\n".join([text, *(note for mark, note in FOOTNOTES.items() if mark in table_lines)])
    return rendered


def _labelled_records(results: Results, part: str) -> Iterator[tuple[str, Record, dict[str, Record]]]:
    """Each record with its case, and the case's name and shape on its first record only."""
    for name, case in cases(results, part).items():
        shapes = [f" ({record['rows']:,} x {record['features']:,})" for record in case.values() if "rows" in record]
        for i, record in enumerate(case.values()):
            yield "" if i else name + "".join(shapes[:1]), record, case


def _size_and_share(record: Record, reference: Record, key: str) -> str:
    share = f" ({record[key] / reference[key]:.2f})" if key in record and reference.get(key) else ""
    return megabytes(record.get(key)) + share


def _time_cells(record: Record, step: str) -> list[str]:
    if step not in record:
        return [step_time(record, step), ABSENT, ABSENT]
    return [step_time(record, step), duration(record[step]["first"]), quantity(record[step]["rows_per_second"])]


def _times_table(results: Results, part: str, case_title: str) -> str:
    has_one_row = part == "speed"
    rows = [
        [
            label,
            record["library"],
            *_time_cells(record, "fit"),
            *_time_cells(record, "predict"),
            *[step_time(record, "one_row")] * has_one_row,
            quality(record),
            quantity(record.get("nodes")),
        ]
        for label, record, _ in _labelled_records(results, part)
    ]
    times = ["fit", "first", "rows/s", "predict", "first", "rows/s", *["one row"] * has_one_row]
    return markdown_table([case_title, "library", *times, "accuracy or RMSE", "nodes"], rows) if rows else ""
