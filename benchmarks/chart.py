"""The chart in docs/performance.md."""

import matplotlib.pyplot as plt

from .harness import Row
from .orchestrations import ORCHESTRATIONS


def draw(rows: list[Row], path: str) -> None:
    """Chart the rows of the real orchestrations."""
    rows = [row for row in rows if row.work.startswith(tuple(ORCHESTRATIONS))][::-1]
    labels = [f"{row.work.partition(',')[0]}:{row.work.partition(':')[2]}" for row in rows]
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    axes.barh(labels, [row.ratio for row in rows], 0.6, color="#8fb8de")
    for label, row in zip(labels, rows, strict=True):
        axes.text(0.01, label, f"{row.ratio:.2f}", verticalalignment="center")
    axes.axvline(1, color="grey", linestyle=":", label="baseline")
    axes.set_xlabel("time as a multiple of the baseline (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
