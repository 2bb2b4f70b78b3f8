"""Charts of a document, as inline SVG that needs no script. Colors come from the page's style sheet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pipeline.text import escape_html

type Severity = Literal["", "good", "bad", "warning"]

WIDTH, PLOT_HEIGHT = 880, 130
LEFT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 56, 10, 22
PLOT_WIDTH = WIDTH - LEFT_MARGIN
MAX_BAR_PITCH = 48
MAX_CELL_SIZE, MAX_HEAT_MAP_HEIGHT = 28, 360
MAX_DECADES = 9
FILLS = {
    "": "var(--neutral-bar)",
    "good": "var(--good-bar)",
    "bad": "var(--bad-bar)",
    "warning": "var(--warning-bar)",
}


class Bar(NamedTuple):
    label: str
    value: float | None
    severity: Severity = ""


@dataclass(frozen=True)
class BarChart:
    title: str
    bars: Sequence[Bar]
    limit: float | None = None  # drawn as a dashed line, on a logarithmic axis


@dataclass(frozen=True)
class HeatMap:
    title: str
    values: Sequence[Sequence[float]]  # by row; 0 is drawn as an empty cell
    row_labels: Sequence[str]
    column_labels: Sequence[str]
    limit: float  # larger values are drawn as failures


def render_bar_chart(chart: BarChart) -> str:
    values = [bar.value for bar in chart.bars if bar.value and math.isfinite(bar.value)]
    if chart.limit is None:
        step = 2 * 10.0 ** math.floor(math.log10(max(values, default=1.0)))
        top = step * math.ceil(max(values, default=1.0) / step)
        ticks = [0.0, top / 2, top]
    else:
        anchor = math.log10(chart.limit)
        low = math.floor(max(math.log10(min([*values, chart.limit / 10])), anchor - MAX_DECADES / 2) - 0.1)
        high = math.ceil(min(math.log10(max([*values, chart.limit * 10])), anchor + MAX_DECADES / 2))
        ticks = [10.0**exponent for exponent in range(low, high + 1)]

    def get_y(value: float) -> float:
        value = max(ticks[0], min(ticks[-1], value))
        fraction = (
            value / ticks[-1] if chart.limit is None else math.log(value / ticks[0], ticks[-1] / ticks[0])
        )
        return TOP_MARGIN + PLOT_HEIGHT * (1 - fraction)

    bottom, pitch = TOP_MARGIN + PLOT_HEIGHT, min(MAX_BAR_PITCH, PLOT_WIDTH / max(1, len(chart.bars)))
    parts = []
    for tick in ticks:
        style = "stroke:var(--bad-bar);stroke-dasharray:5 3" if tick == chart.limit else "stroke:var(--line)"
        parts.append(f'<path d="M{LEFT_MARGIN} {get_y(tick):.1f}H{WIDTH}" style="{style}"/>')
        parts.append(_render_label(LEFT_MARGIN - 6, get_y(tick) + 4, _format_number(tick), "end"))
    for index, bar in enumerate(chart.bars):
        if bar.value is not None:
            y = min(get_y(bar.value), bottom - 1.5)
            box = LEFT_MARGIN + index * pitch, y, max(pitch * 0.8, 1.5), bottom - y
            parts.append(
                _render_box(box, f"fill:{FILLS[bar.severity]}", f"{bar.label}: {_format_number(bar.value)}")
            )
    parts += _render_column_labels([bar.label for bar in chart.bars], LEFT_MARGIN, pitch, bottom)
    return _render_figure(chart.title, bottom + BOTTOM_MARGIN, parts)


def render_heat_map(chart: HeatMap) -> str:
    left = 12 + 7 * max(map(len, chart.row_labels))
    width = min(MAX_CELL_SIZE * 2, (WIDTH - left) / len(chart.column_labels))
    height = min(MAX_CELL_SIZE, MAX_HEAT_MAP_HEIGHT / len(chart.row_labels))
    finite = [value for row in chart.values for value in row if math.isfinite(value)]
    top, parts = max(finite, default=0.0) or 1.0, []
    for row_index, (row_label, row) in enumerate(zip(chart.row_labels, chart.values, strict=True)):
        y = TOP_MARGIN + row_index * height
        if row_index % math.ceil(16 / height) == 0:
            parts.append(_render_label(left - 6, y + height / 2 + 4, row_label, "end"))
        for column_index, (column_label, value) in enumerate(zip(chart.column_labels, row, strict=True)):
            exceeds_limit = value > chart.limit
            opacity = 0.35 + 0.65 * min(1.0, value / (top if exceeds_limit else min(top, chart.limit) or 1.0))
            style = (
                f"fill:{FILLS['bad' if exceeds_limit else '']};opacity:{opacity:.2f}"
                if value
                else "fill:var(--idle-fill)"
            )
            box = left + column_index * width, y, width - 0.5, height - 0.5
            parts.append(_render_box(box, style, f"{row_label} {column_label}: {_format_number(value)}"))
    bottom = TOP_MARGIN + height * len(chart.row_labels)
    parts += _render_column_labels(chart.column_labels, left, width, bottom)
    return _render_figure(chart.title, bottom + BOTTOM_MARGIN, parts)


def _render_column_labels(labels: Sequence[str], left: float, pitch: float, top: float) -> list[str]:
    """Renders as many as fit without overlapping."""
    label_width = 7 * min(24, max(map(len, labels), default=0)) + 12
    return [
        _render_label(left + index * pitch, top + 15, labels[index][:24], "start")
        for index in range(0, len(labels), math.ceil(label_width / pitch))
        if left + index * pitch + label_width <= WIDTH + 12
    ]


def _render_label(x: float, y: float, text: str, anchor: str) -> str:
    style = "fill:var(--muted);font-size:11px"
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" style="{style}">{escape_html(text)}</text>'


def _render_box(box: tuple[float, float, float, float], style: str, tooltip: str) -> str:
    geometry = 'x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"'.format(*box)
    return f'<rect {geometry} style="{style}"><title>{escape_html(tooltip)}</title></rect>'


def _render_figure(title: str, height: float, parts: list[str]) -> str:
    return (
        '<figure style="margin:16px 0 0;overflow-x:auto">'
        f'<figcaption class="muted">{escape_html(title)}</figcaption>'
        f'<svg viewBox="0 0 {WIDTH} {height:.0f}" style="min-width:560px" role="img" '
        f'aria-label="{escape_html(title)}">{"".join(parts)}</svg></figure>'
    )


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e7 else f"{value:.3g}"
