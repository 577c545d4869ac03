"""Prints results that `run.py --json` wrote as the Markdown tables of docs/performance.md."""

import argparse
import json
from pathlib import Path

from harness import CPU_CATEGORIES, MB


def format_size(byte_count):
    unit, factor = next(
        (unit, factor)
        for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3), ("B", 1))
        if byte_count >= factor
    )
    return f"{byte_count / factor:.3g} {unit}"


def _format_number(value):
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def _format_target(value, target):
    if target is None:
        return ""
    return f"{target:g}" if value <= target else f"{target:g}, missed"


def _format_ratio_cells(result):
    return _format_number(result["ratio"]), _format_target(result["ratio"], result["target_ratio"])


def _format_table(headings, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _format_jobs(results):
    headings = ["Job", "Input", "Howdah, s", "Serial, s", "Parallel, s", "Ratio", "Target"]
    rows = [
        [
            f"`{result['name']}`",
            f"{result['description']}; {format_size(result['input_bytes'])}",
            _format_number(result["seconds"]),
            _format_number(result["pipelines"]["serial_seconds"]),
            _format_number(result["pipelines"]["parallel_seconds"]),
            *_format_ratio_cells(result),
        ]
        for result in results
    ]
    cpu_headings = ["Job", *map(str.capitalize, CPU_CATEGORIES), "Largest process"]
    cpu_rows = [
        [
            f"`{result['name']}`",
            *(f"{result['cpu_seconds'].get(category, 0):.1f}" for category in CPU_CATEGORIES),
            f"{result['peak_bytes'] / MB:.0f} MB",
        ]
        for result in results
    ]
    return f"{_format_table(headings, rows)}\n\n{_format_table(cpu_headings, cpu_rows)}"


def _format_files(results):
    rows = [
        [
            f"`{result['name']}`",
            _format_number(result["seconds"]),
            f"`{result['baseline']}`",
            _format_number(result["baseline_seconds"]),
            *_format_ratio_cells(result),
        ]
        for result in results
    ]
    headings = ["Command", "Howdah, s", "Baseline", "Baseline, s", "Ratio", "Target"]
    return _format_table(headings, rows)


def _format_wide(results):
    """Return a row for each shape, with the seconds and the ratio at each size."""
    sizes = sorted({result["size"] for result in results})
    cells = {
        (result["description"], result["size"]): [
            _format_number(result["seconds"]),
            _format_number(result["ratio"]),
        ]
        for result in results
    }
    rows = [
        [shape, *(cell for size in sizes for cell in cells.get((shape, size), ["", ""]))]
        for shape in dict.fromkeys(shape for shape, _ in cells)
    ]
    headings = [heading for size in sizes for heading in (f"{format_size(size)}, s", "Ratio")]
    seconds = {(result["name"], result["size"]): result["seconds"] for result in results}
    comparisons = [
        f"\n\nAt {format_size(size)}, 2,000 maps by 200 reducers take"
        f" {seconds['2000-by-200', size] / seconds['200-by-20', size]:.1f} times as long as"
        " 200 by 20."
        for size in sizes
        if {("2000-by-200", size), ("200-by-20", size)} <= seconds.keys()
    ]
    return _format_table(["Shape", *headings], rows) + "".join(comparisons)


def _format_growth(results):
    rows = [
        [
            result["description"],
            f"{_format_number(result['value'])} {result['unit']}",
            _format_target(result["value"], result["target"]),
        ]
        for result in results
    ]
    return _format_table(["Check", "Result", "Target"], rows)


SECTIONS = {
    "jobs": ("Jobs", _format_jobs),
    "files": ("File commands", _format_files),
    "wide": ("Other shapes of job", _format_wide),
    "growth": ("Growth and memory", _format_growth),
    "tables": ("Parquet", _format_growth),
}


def format_report(results):
    """Return a Markdown section for each suite that has `results`."""
    sections = [
        f"## {title}\n\n{format_section(selected)}"
        for suite, (title, format_section) in SECTIONS.items()
        if (selected := [result for result in results if result["suite"] == suite])
    ]
    if any(result.get("has_reused_pipelines") for result in results):
        sections.append("Some pipeline timings are from an earlier run (--reuse-pipelines).")
    return "\n\n".join(sections)


def remove_targets(report):
    """Return `report` without the tables' last column where that is the internal target."""
    lines, has_target = [], False
    for line in report.splitlines():
        has_target = line.endswith("| Target |") or (has_target and line.startswith("|"))
        lines.append(line[: line.rindex("|", 0, -1) + 1] if has_target else line)
    return "\n".join(lines)


def read_results(paths):
    return [result for path in paths for result in json.loads(path.read_text())["results"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="RESULTS.json")
    print(remove_targets(format_report(read_results(parser.parse_args().paths))))


if __name__ == "__main__":
    main()
