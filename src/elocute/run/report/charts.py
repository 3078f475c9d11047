"""Where a line chart's ticks and points go. The page's template draws them as SVG."""

import math
from typing import NamedTuple

_MOST_POINTS = 400
_TITLES = {
    "wer": "word error rate",
    "cer": "character error rate",
    "general_wer": "word error rate on general data",
    "general_cer": "character error rate on general data",
    "lr": "learning rate",
    "grad_norm": "gradient norm",
    **{name: name.upper() for name in ("ctc", "f1", "mlm", "rmse", "tdt")},
}
Point = tuple[float, float]


class Series(NamedTuple):
    label: str
    colour: str
    points: list[Point]
    dashed: bool


def title_of(key: str) -> str:
    """`valid_wer` -> `Validation word error rate`."""
    task, _, name = key.removeprefix("valid_").rpartition("/")
    if name.startswith("loss_"):
        name = f"{name.removeprefix('loss_')}_loss"
    title = _TITLES.get(name) or " ".join(_TITLES.get(word, word) for word in name.split("_"))
    if key.startswith("valid_"):
        title = f"validation {title}"
    elif name == "loss":
        title = "training loss"
    return title[0].upper() + title[1:] + (f" of the task {task}" if task else "")


def _ticks(low: float, high: float) -> list[float]:
    """About five round values that span the range."""
    span = high - low or abs(high) or 1.0
    unit = 10 ** math.floor(math.log10(span / 4))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 5)
    first = math.floor(low / gap)
    return [index * gap for index in range(first, max(math.ceil(high / gap), first + 1) + 1)]


def _downsample(points: list[Point]) -> list[Point]:
    """Keeps the lowest and the highest of each stretch, so that spikes stay visible."""
    size = math.ceil(2 * len(points) / _MOST_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    kept = {pick(part, key=lambda point: point[1]) for part in stretches for pick in (min, max)}
    return sorted(kept)


class LineChart:
    """Steps run along the bottom. The scale is logarithmic where values span over 20 times."""

    WIDTH, HEIGHT = 420, 220
    LEFT, RIGHT, TOP, BOTTOM = 56, 400, 10, 196  # the edges of the plot

    def __init__(self, key: str, series: list[Series], is_percent: bool) -> None:
        self.key = key
        self.title = title_of(key)
        self.series = series
        self._is_percent = is_percent
        steps, values = zip(*(point for line in series for point in line.points), strict=True)
        low, high = min(values), max(values)
        self._is_log = low > 0 and high > 20 * low and key != "lr"
        self._steps = _ticks(0, max(5, *steps))
        self._levels = _ticks(low, high)
        if self._is_log:
            self._levels = [*range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]

    def _x(self, step: float) -> float:
        return round(self.LEFT + step / self._steps[-1] * (self.RIGHT - self.LEFT), 1)

    def _y(self, level: float) -> float:
        share = (self._levels[-1] - level) / (self._levels[-1] - self._levels[0])
        return round(self.TOP + share * (self.BOTTOM - self.TOP), 1)

    def _label(self, level: float) -> str:
        value = 10**level if self._is_log else level
        return f"{100 * value:.4g}%" if self._is_percent else f"{value:.4g}"

    def x_ticks(self) -> list[tuple[float, str]]:
        return [(self._x(step), f"{step:,.0f}") for step in self._steps]

    def y_ticks(self) -> list[tuple[float, str]]:
        return [(self._y(level), self._label(level)) for level in self._levels]

    def points(self, line: Series) -> list[Point]:
        level_of = math.log10 if self._is_log else float
        return [(self._x(x), self._y(level_of(y))) for x, y in _downsample(line.points)]
