# /// script
# dependencies = ["matplotlib"]
# ///
"""Draws the headline jobs, from the results that `run.py jobs --json` wrote."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

DEFAULT_OUTPUT = Path(__file__).resolve().parents[1] / "docs" / "performance.svg"
MINIMUM_SECONDS = 0.5  # The bar of a faster pipeline would be invisible.
BAR_HEIGHT = 0.27


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("--output", type=Path, default=DEFAULT_OUTPUT)
    options = parser.parse_args()
    jobs = [
        result | result["pipelines"]
        for result in json.loads(options.results.read_text())["results"]
        if result["suite"] == "jobs" and result["pipelines"]["parallel_seconds"] > MINIMUM_SECONDS
    ]
    if not jobs:
        parser.error(f"{options.results} has no job whose pipeline took {MINIMUM_SECONDS} s")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "howdah"})
    figure, axes = plt.subplots(figsize=(8, 0.7 + 0.6 * len(jobs)), layout="constrained")
    for label, field, offset, color in (
        ("Howdah", "seconds", -BAR_HEIGHT, "#5465d8"),
        ("Parallel pipeline", "parallel_seconds", 0, "#8b8e97"),
        ("Serial pipeline", "serial_seconds", BAR_HEIGHT, "#c9cbd0"),
    ):
        positions = [index + offset for index in range(len(jobs))]
        seconds = [job[field] for job in jobs]
        bars = axes.barh(positions, seconds, BAR_HEIGHT, label=label, color=color)
        axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(jobs)), [job["name"] for job in jobs])
    axes.invert_yaxis()
    axes.set_xlabel("Seconds; shorter is better")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(options.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
