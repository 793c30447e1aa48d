"""Plots: inline SVG for the HTML pages, and a bar chart of characters for a terminal.

SVG is drawn by Pygal, because importing matplotlib would dominate the run time of `explain`, and
is coloured by `templates/base.css`. Each plotting library is imported on first use.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Color = Literal["primary", "earlier", "later", "muted"]
"""A CSS class of `base.css` that sets `--series-color`."""
Interval = tuple[float, float]

FULL_WIDTH, HALF_WIDTH = 900, 440
"""The width in pixels of a page, and of one of two `.columns`."""

# Text scales with its SVG, so each plot is drawn a second time for narrow screens.
_NARROW_WIDTH = 340
_X_PIXELS_PER_TICK, _Y_PIXELS_PER_TICK = 56, 42
_UNUSED_SVG_TAGS = ("defs", "desc", "title")
_MAX_MARKERS = 1_500
_MAX_SPARSE_MARKERS = 100
_SPARSE_RADIUS_RANGE, _DENSE_RADIUS_RANGE = (3.5, 9.0), (2.2, 8.0)
_TERMINAL_HEIGHT = 11


class _Layer(NamedTuple):
    css_classes: str
    values: list[Any]
    has_markers: bool = False


@dataclass
class Plot:
    """An XY plot, whose layers are drawn in the order added. `{{ plot }}` renders it in a template.

    Each `add_*` method takes arrays of shape (n,), clips them to the ranges, and returns the plot.

    Attributes:
        description: The text alternative, for screen readers.
        x_range: The minimum and maximum of the x axis.
        y_range: The minimum and maximum of the y axis.
        x_title: The title of the x axis.
        y_title: The title of the y axis.
        y_format: The format specification of the y tick labels, such as ".0%".
        width: The width in pixels.
        height: The height in pixels.
    """

    description: str
    x_range: Interval
    y_range: Interval
    x_title: str | None = None
    y_title: str | None = None
    y_format: str = "g"
    width: int = FULL_WIDTH
    height: int = 260
    _layers: list[_Layer] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.x_range = _widen_if_empty(*self.x_range)
        self.y_range = _widen_if_empty(*self.y_range)

    def add_line(self, xs: ArrayLike, ys: ArrayLike, color: Color = "primary") -> Self:
        """Add a solid line through the points (`xs`, `ys`)."""
        return self._add_path(f"stroke {color}", xs, ys)

    def add_dashed_line(self, xs: ArrayLike, ys: ArrayLike, color: Color = "muted") -> Self:
        """Add a dashed reference line through the points (`xs`, `ys`)."""
        return self._add_path(f"stroke dashed {color}", xs, ys)

    def add_band(
        self, xs: ArrayLike, lows: ArrayLike, highs: ArrayLike, color: Color = "primary"
    ) -> Self:
        """Add a translucent area between `lows` and `highs`."""
        xs, lows, highs = np.broadcast_arrays(xs, lows, highs)
        outline = np.append(xs, xs[::-1]), np.append(lows, highs[::-1])
        return self._add_path(f"band {color}", *outline)

    def add_bars(
        self, xs: ArrayLike, heights: ArrayLike, width: float = 1, color: Color = "primary"
    ) -> Self:
        """Add bars from 0 to `heights`, `width` x units wide and centred on the ascending `xs`."""
        corner_xs = np.add.outer(xs, np.array([-1, -1, 1, 1]) * width / 2).ravel()
        corner_ys = np.multiply.outer(heights, [0, 1, 1, 0]).ravel()
        return self._add_path(f"bars {color}", corner_xs, corner_ys)

    def add_points(self, xs: ArrayLike, ys: ArrayLike, color: Color = "primary") -> Self:
        """Add a scatter plot. Nearby points merge into a larger marker, to bound the SVG's size."""
        points = self._clip_points(xs, ys)
        if not len(points):
            return self
        centers, counts = _merge_points(points)
        is_sparse = len(counts) <= _MAX_SPARSE_MARKERS
        radius_range = _SPARSE_RADIUS_RANGE if is_sparse else _DENSE_RADIUS_RANGE
        radii = np.interp(np.sqrt(counts), (1, max(math.sqrt(counts.max()), 4)), radius_range)
        markers = [
            {"value": tuple(center), "node": {"r": radius}}
            for center, radius in zip(centers.tolist(), radii.round(1).tolist(), strict=True)
        ]
        self._layers.append(_Layer(f"points {color}", markers, has_markers=True))
        return self

    def __html__(self) -> str:
        """Return two SVG elements, of which the style sheet shows one by the screen's width."""
        wide_svg = self._render_svg("wide", self.width, self.height)
        return wide_svg + self._render_svg("narrow", _NARROW_WIDTH, min(self.height, _NARROW_WIDTH))

    def _add_path(self, css_classes: str, xs: ArrayLike, ys: ArrayLike) -> Self:
        vertices = list(map(tuple, self._clip_points(xs, ys).tolist()))
        self._layers.append(_Layer(css_classes, vertices))
        return self

    def _clip_points(self, xs: ArrayLike, ys: ArrayLike) -> NDArray[np.float64]:
        return np.stack([np.clip(xs, *self.x_range), np.clip(ys, *self.y_range)], 1, dtype=float)

    def _render_svg(self, css_class: str, width: int, height: int) -> str:
        import pygal
        from pygal.etree import etree

        x_ticks = compute_ticks(*self.x_range, min(width // _X_PIXELS_PER_TICK, 12))
        y_ticks = compute_ticks(*self.y_range, max(height // _Y_PIXELS_PER_TICK, 4))
        chart = pygal.XY(
            width=width,
            height=height,
            xrange=self.x_range,
            range=self.y_range,
            x_title=self.x_title,
            y_title=self.y_title,
            x_labels=[{"value": tick, "label": f"{tick:.10g}"} for tick in x_ticks],
            y_labels=[{"value": tick, "label": format(tick, self.y_format)} for tick in y_ticks],
            style=pygal.style.Style(label_font_size=12, title_font_size=12),
            truncate_label=-1,
            show_legend=False,
            margin=4,
            margin_top=8,
            margin_right=16,
            spacing=6,
            css=[],
            js=[],
        )
        for layer in self._layers:
            chart.add(None, layer.values, stroke=not layer.has_markers, show_dots=layer.has_markers)
        root = chart.render_tree()
        _remove_script_elements(root)
        for group in root.iter("g"):
            # Pygal's classes are "series serie-N color-N", where N is the index of the layer.
            prefix, _, suffix = group.get("class", "").partition(" serie-")
            if prefix == "series":
                group.set("class", self._layers[int(suffix.split()[0])].css_classes)
        root.attrib.pop("id")
        root.attrib.update({"class": f"chart {css_class}", "role": "img"})
        root.set("aria-label", self.description)
        return etree.tostring(root, encoding="unicode")


def render_terminal_bars(
    years: range, probabilities: NDArray[np.float32], width: int, threshold: float, ascii_only: bool
) -> str:
    """Draw a distribution over years as lines of characters.

    Args:
        years: The x axis.
        probabilities: The height of each year's bar, shape (len(years),).
        width: The width of the chart, in columns.
        threshold: A bar is drawn only if it is higher than this.
        ascii_only: Whether to avoid block and box-drawing characters.
    """
    import plotext

    # At least one sample per half column, so that no year leaves a gap or is skipped.
    xs = np.linspace(years[0] - 0.49, years[-1] + 0.49, 2 * max(width, len(years)))
    heights = probabilities[np.rint(xs).astype(int) - years[0]]
    is_visible, peak = heights > threshold, float(probabilities.max())
    figure = plotext.figure.clear()
    plotext.terminal.limit(False, False)
    figure.plot_size(width, _TERMINAL_HEIGHT).axes(not ascii_only)
    marker = "#" if ascii_only else "hd"
    bars = figure.signal(xs[is_visible].tolist(), heights[is_visible].tolist(), marker=marker)
    figure.draw(bars.fillx())
    ticks = compute_ticks(years[0], years[-1], width // 8)
    labels = [f"{tick:.0f}" for tick in ticks]
    figure.ruler("x").lim(years[0] - 0.5, years[-1] + 0.5).ticks(ticks, labels)
    figure.ruler("y").lim(0, peak).ticks([0, peak], ["0%", f"{peak:.0%}"])
    return str(plotext.uncolorize(figure.build().string())).rstrip()


def compute_ticks(low: float, high: float, max_count: int) -> list[float]:
    """Return up to about `max_count` ticks in [low, high], 1, 2 or 5 times a power of ten apart.

    An axis that spans at least 2 units, or that holds years (`low` > 100), gets integer ticks.
    """
    min_step = max((high - low) / max_count, 1 if high - low >= 2 or low > 100 else 1e-9)
    power = 10 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step * 0.999)
    first, last = math.ceil(low / step), math.floor(high / step + 1e-9)
    return [step * multiple for multiple in range(first, last + 1)]


def _widen_if_empty(low: float, high: float) -> Interval:
    padding = 0.5 if low == high else 0
    return float(low - padding), float(high + padding)


def _merge_points(points: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the centroid and point count of each cell of a grid with few enough occupied cells."""
    origin, extent = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-9)
    grid_size = 1024
    while True:
        columns, rows = np.rint((points - origin) / extent * grid_size).T
        _, cell_ids, counts = np.unique(
            columns * (grid_size + 1) + rows, return_inverse=True, return_counts=True
        )
        if len(counts) <= _MAX_MARKERS:
            break
        grid_size = grid_size * 3 // 4
    return np.stack([np.bincount(cell_ids, axis) / counts for axis in points.T], axis=1), counts


def _remove_script_elements(root: Any) -> None:
    """Remove the comments, and the elements that only Pygal's tooltip script reads."""
    for node in list(root.iter()):
        for child in list(node):
            is_comment = not isinstance(child.tag, str)
            if is_comment or child.tag in _UNUSED_SVG_TAGS or child.get("class") == "tooltip":
                node.remove(child)
