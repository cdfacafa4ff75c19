"""Draws the README's chart from the table of whole programs in docs/performance.md."""

from __future__ import annotations

import statistics
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"
TICKS = (0.03, 0.1, 0.3, 1, 3)


def ratios_by_set() -> dict[str, dict[str, float]]:
    """For each set of programs, our time over JAX's by the program's name."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    table = page[page.index("| set | program |") :].split("\n\n")[0]
    sets: dict[str, dict[str, float]] = {}
    for line in table.splitlines()[2:]:
        label, program, _, ratio, *_ = (cell.strip(" *") for cell in line.strip("|").split("|"))
        sets.setdefault(label, {})[program.split(",")[0]] = float(ratio)
    return sets


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure, axes = plt.subplots(figsize=(7.5, 2.6), layout="constrained")
    labels = []
    for row, (label, ratios) in enumerate(ratios_by_set().items()):
        values = sorted(ratios.values())
        # Neighbours take turns above and below the line, so that close points stay apart.
        axes.scatter(values, [row + 0.12 * (k % 3 - 1) for k in range(len(values))], s=22)
        mean = statistics.geometric_mean(values)
        axes.plot([mean, mean], [row - 0.3, row + 0.3], color="black")
        axes.text(mean, row - 0.34, f"mean {mean:.2f}", ha="center", size="small")
        axes.text(values[-1] * 1.08, row, max(ratios, key=ratios.__getitem__), size="small")
        labels.append(f"{label} set ({len(values)})")
    axes.axvline(1, color="grey", linestyle="--", zorder=0)
    axes.set(xscale="log", xlim=(0.02, 4), ylim=(len(labels) - 0.5, -0.7))
    axes.set_xlabel("our time over that of jax.jit, for each program (less is faster)")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.set_yticks(range(len(labels)), labels)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images" / "programs.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
