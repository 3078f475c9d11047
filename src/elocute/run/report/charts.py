"""Line charts as inline SVG."""

import math
from html import escape
from typing import NamedTuple

_WIDTH = 420
_HEIGHT = 220
_LEFT = 56
_RIGHT = 20
_TOP = 10
_BOTTOM = 24
_MOST_POINTS = 400
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")


class Series(NamedTuple):
    label: str
    colour: str
    points: list[tuple[float, float]]
    dashed: bool = False


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _ticks(low: float, high: float) -> list[float]:
    """About five round values that span the range."""
    span = high - low or abs(high) or 1.0
    unit = 10 ** math.floor(math.log10(span / 4))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / gap)
    return [index * gap for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _thinned(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Keeps the lowest and the highest of each stretch, so that spikes stay visible."""
    size = -(-2 * len(points) // _MOST_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    kept = {pick(part, key=lambda point: point[1]) for part in stretches for pick in (min, max)}
    return sorted(kept)


def line_chart(title: str, series: list[Series], percent: bool = False) -> str:
    """Steps run along the bottom. The scale is logarithmic where values span over 20 times."""
    values = [y for line in series for _, y in line.points]
    logarithmic = min(values) > 0 and max(values) > 20 * min(values) and title != "lr"
    height = math.log10 if logarithmic else float
    low = height(min(values))
    high = height(max(values))
    across = _ticks(0, max(5, *(x for line in series for x, _ in line.points)))
    up: list[float] = (
        [*range(math.floor(low), math.ceil(high) + 1)] if logarithmic else _ticks(low, high)
    )

    def place(x: float, y: float) -> tuple[float, float]:
        return (
            round(_LEFT + x / across[-1] * (_WIDTH - _LEFT - _RIGHT), 1),
            round(_TOP + (up[-1] - y) / (up[-1] - up[0]) * (_HEIGHT - _TOP - _BOTTOM), 1),
        )

    parts = []
    for tick in up:
        y = place(0, tick)[1]
        value = 10**tick if logarithmic else tick
        label = f"{100 * value:.4g}%" if percent else f"{value:.4g}"
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>')
    for tick in across:
        x = place(tick, up[0])[0]
        parts.append(f'<text x="{x}" y="{_HEIGHT - 6}" text-anchor="middle">{tick:,.0f}</text>')
    for line in series:
        points = [place(x, height(y)) for x, y in _thinned(line.points)]
        path = "L".join(f"{x} {y}" for x, y in points)
        dashes = ' stroke-dasharray="4 4"' if line.dashed else ""
        parts.append(
            f'<g><title>{escape(line.label)}</title><path class="line" stroke="{line.colour}"'
            f'{dashes} d="M{path}"/><circle cx="{points[-1][0]}" cy="{points[-1][1]}" r="2.5" '
            f'fill="{line.colour}"/></g>'
        )
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)} by step">'
        f"{''.join(parts)}</svg></figure>"
    )
