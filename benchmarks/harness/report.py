"""Print benchmark results, and with --write put them into the performance page.

Only the text between `<!-- benchmarks:NAME -->` and `<!-- /benchmarks:NAME -->` is rewritten. A section that
the page lacks is appended, and one that the results do not cover is left alone.
"""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.results import PROJECT_ROOT, Results
from benchmarks.harness.sections import SECTIONS, render


def replace_section(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- benchmarks:{name} -->", f"<!-- /benchmarks:{name} -->"
    block = f"{opening}\n\n{text}\n\n{closing}"
    page, n_replaced = re.subn(f"{opening}.*?{closing}", lambda _: block, page, flags=re.DOTALL)
    if n_replaced:
        return page
    if opening in page or closing in page:
        raise ValueError(f"The page needs both {opening} and {closing}, in that order")
    return f"{page.rstrip()}\n\n## {'GPU' if name == 'gpu' else name.capitalize()}\n\n{block}\n"


def write_page(results: Results, path: Path, names: Sequence[str]) -> None:
    page = path.read_text(encoding="utf-8") if path.exists() else "# Performance\n"
    sections = {name: text for name, text in render(results).items() if name in names and name != "problems"}
    if all(record["part"] == "gpu" for record in results["records"]):
        sections.pop("setup", None)  # The page's own describes the machine of the CPU sections.
    for name, text in sections.items():
        page = replace_section(page, name, text)
    if "speed" in sections:
        from benchmarks.harness.chart import draw  # Printing must work without Matplotlib.

        chart = path.with_suffix(".svg")
        draw(results, chart)
        page = replace_section(page, "chart", f"![Fit and predict times of each library]({chart.name})")
    path.write_text(page, encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.harness.report", description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--write", action="store_true", help="rewrite the page, and the chart beside it")
    parser.add_argument("--page", type=Path, default=PROJECT_ROOT / "docs" / "performance.md")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    options = parser.parse_args(argv)
    results = json.loads(options.results.read_text())
    for name, text in render(results).items():
        if name in options.sections:
            print(f"## {name}\n\n{text}\n")
    if options.write:
        write_page(results, options.page, options.sections)


if __name__ == "__main__":
    main()
