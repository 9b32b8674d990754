"""The chart in docs/performance.md."""

import matplotlib.pyplot as plt

from .harness import Row

_CHARTED = ("save", "load", "`get_latest`", "rotate 100")


def draw(rows: list[Row], path: str) -> None:
    rows = [row for row in rows if row.limit and row.work.startswith(_CHARTED)][::-1]
    labels = [
        row.work.replace("`", "").replace(", against", "\nagainst").replace(", in a new wrapper", "") for row in rows
    ]
    figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
    axes.barh(labels, [row.ratio for row in rows], 0.6, color="#8fb8de")
    for label, row in zip(labels, rows, strict=True):
        axes.text(0.01 if row.ratio > 0.15 else 0.08, label, f"{row.ratio:.2g}", verticalalignment="center")
    axes.scatter([row.limit for row in rows], labels, marker="|", s=380, color="#b3261e", label="must reach")
    axes.axvline(1, color="grey", linestyle=":", label="baseline")
    axes.set_xlabel("time as a multiple of the baseline (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", bbox_to_anchor=(1.03, 0), frameon=False, labelspacing=1.2, handlelength=1.2)
    figure.savefig(path, dpi=110, metadata={"Software": None})
