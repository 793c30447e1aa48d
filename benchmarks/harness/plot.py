"""The plot of accuracy against speed."""

from pathlib import Path

from matplotlib.figure import Figure
from peer import FastText, LinearSvc

from harness.context import PRODUCT_NAME
from harness.results import Record

# The test sets to plot. For a dataset that has none of them, every test set is plotted.
PANEL_TITLES = {
    "press-500": "500 words with no year, training sources",
    "gallica-500": "500 words with no year, unseen Gallica sources",
    "press-pages": "Newspaper pages, training sources",
    "gallica-pages": "Newspaper pages, unseen Gallica sources",
}
COLORS = {PRODUCT_NAME: "#b3401e", FastText.name: "#1565a8", LinearSvc.name: "#595959"}


def plot_accuracy_against_speed(points: list[Record], path: Path) -> None:
    """Plot the `points` of the case `accuracy` to `path`, with one panel per test set."""
    set_names = list(dict.fromkeys(point["set"] for point in points))
    set_names = [name for name in PANEL_TITLES if name in set_names] or set_names
    points = [point for point in points if point["set"] in set_names]
    points.sort(key=lambda point: point["speed"][1])
    row_count = len(set_names) // 2
    figure = Figure(figsize=(9, 1 + 2.5 * row_count), layout="constrained")
    panels = figure.subplots(row_count, 2, sharex=True, sharey=True, squeeze=False)
    max_speed = max(max(point["speed"]) for point in points)
    for name, panel in zip(set_names, panels.flat, strict=True):
        panel.set_title(PANEL_TITLES.get(name, name.capitalize()), fontsize=10.5, loc="left")
        panel.set(xlim=(0, max_speed * 1.25), ylim=(0, 1.05))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#ebebeb")
        for rank, point in enumerate(point for point in points if point["set"] == name):
            (lowest, median, highest), score = point["speed"], point["score"]
            color, error_bars = COLORS[point["contender"]], [[median - lowest], [highest - median]]
            panel.errorbar(median, score, xerr=error_bars, fmt="o", color=color, elinewidth=1)
            # Adjacent labels go on opposite sides, and the first is kept clear of the y axis.
            panel.annotate(
                f"{point['contender']} {score:.2f}",
                (median, score),
                xytext=(0 if rank else -3, -16 if rank == 1 else 8),
                textcoords="offset points",
                ha="center" if rank else "left",
                color=color,
            )
    figure.supxlabel(
        "MB of text a second on one core: median and range. fastText's is on tokenised text.",
        fontsize=10,
    )
    figure.supylabel("DEFT score (1 is best)", fontsize=10)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
