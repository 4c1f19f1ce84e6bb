"""Computes the axes and SVG paths that `ui.chart` draws. The plot's height is 100 units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from math import ceil
from typing import Literal, NamedTuple

from app.core.formats import format_number

MAX_Y_INTERVALS = 4
_MAX_SHORT_LABEL_LENGTH = 7

# (label, value, formatted value), optionally with a shorter label for the x axis.
type Point = tuple[str, float | None, str] | tuple[str, float | None, str, str]
type SeriesShape = Literal["line", "dashed", "bar"]


@dataclass(frozen=True)
class Series:
    label: str
    values: Sequence[float | None]  # None is a gap
    texts: Sequence[str]  # the formatted values
    shape: SeriesShape = "line"  # bar series are stacked
    color_class: str = "tone-brand"  # a CSS class that sets `--mark`
    point_labels: Sequence[str] = ()  # shown with each value instead of `label`


class XTick(NamedTuple):
    percent: float
    label: str
    is_minor: bool  # hidden in a narrow chart


def compute_y_ticks(maximum: float) -> list[int]:
    """Return 0 and multiples of a round integer step, up to the first that reaches `maximum`."""
    steps = (factor * 10**exponent for exponent in count() for factor in (1, 2, 5))
    step = next(step for step in steps if step * MAX_Y_INTERVALS >= maximum)
    return [index * step for index in range(max(ceil(maximum / step), 1) + 1)]


@dataclass(frozen=True)
class Chart:
    labels: Sequence[str]
    axis_labels: Sequence[str]
    series: Sequence[Series]
    format_tick: Callable[[int], str] = format_number
    markers: Mapping[int, Sequence[str]] = field(default_factory=dict)  # texts by point index
    totals: Series | None = None  # the sums of stacked bars, shown only as values

    @cached_property
    def maximum(self) -> float:
        tops = [value or 0 for series in self.series for value in series.values]
        return max([0, *tops, *map(self._sum_bars, range(len(self.labels)))])

    @cached_property
    def y_ticks(self) -> list[int]:
        return compute_y_ticks(self.maximum)

    @property
    def x_ticks(self) -> list[XTick]:
        """Up to 7 evenly spaced ticks that end at the last point, or 3 if labels are long."""
        has_long_labels = any(len(label) > _MAX_SHORT_LABEL_LENGTH for label in self.axis_labels)
        last_index = len(self.labels) - 1
        step = max(ceil(last_index / 6), 1)
        if has_long_labels:
            step = last_index // 2 if last_index > 3 else max(last_index, 1)
        return [
            XTick(self.get_x_percent(index), self.axis_labels[index], ordinal % 2 == 1)
            for ordinal, index in enumerate(range(last_index, -1, -step))
        ]

    def get_x_percent(self, index: int) -> float:
        return round((index + 0.5) * 100 / len(self.labels), 2)

    def get_y(self, value: float) -> float:
        return round(100 - max(value, 0) * 100 / self.y_ticks[-1], 2)

    def get_top_y(self, index: int) -> float:
        """Return the y of the stacked bars at `index`, or else of the first series."""
        return self.get_y(self._sum_bars(index) or self.series[0].values[index] or 0)

    def build_path(self, series_index: int) -> str:
        """Build the `d` attribute of a series. The x unit is one point."""
        series, commands = self.series[series_index], []
        for index, value in enumerate(series.values):
            if value is None:
                continue
            if series.shape != "bar":
                is_start = index == 0 or series.values[index - 1] is None
                # With a round line cap, `h0` draws an isolated point as a dot.
                commands.append(f"{'M' if is_start else 'L'}{index}.5 {self.get_y(value)}h0")
            elif value > 0:
                base = self._sum_bars(index, series_index)
                bottom = self.get_y(base)
                top = round(min(self.get_y(base + value), bottom - 0.5), 2)
                commands.append(f"M{index}.15 {bottom}V{top}h.7V{bottom}z")
        return "".join(commands)

    def build_tooltips(self) -> list[tuple[str, list[tuple[str, str, str]]]]:
        """Return each point's label and its rows of (CSS class, label, formatted value)."""
        return [(label, self._build_rows(index)) for index, label in enumerate(self.labels)]

    def _build_rows(self, index: int) -> list[tuple[str, str, str]]:
        rows = [
            (
                f"{series.color_class} {series.shape}",
                series.point_labels[index] if series.point_labels else series.label,
                series.texts[index],
            )
            for series in filter(None, [self.totals, *self.series])
            if series.values[index] is not None
        ]
        return rows + [("tone-bad marker", text, "") for text in self.markers.get(index, ())]

    def _sum_bars(self, index: int, series_count: int | None = None) -> float:
        bars = (series for series in self.series[:series_count] if series.shape == "bar")
        return sum(max(series.values[index] or 0, 0) for series in bars)


def build_point_chart(
    points: Sequence[Point],
    shape: SeriesShape,
    color_class: str,
    format_tick: Callable[[int], str] | None = None,
) -> Chart:
    """Build a chart of one unnamed series."""
    values, texts = [point[1] for point in points], [point[2] for point in points]
    return Chart(
        labels=[point[0] for point in points],
        axis_labels=[point[3] if len(point) == 4 else point[0] for point in points],
        series=[Series("", values, texts, shape, color_class)],
        format_tick=format_tick or format_number,
    )
