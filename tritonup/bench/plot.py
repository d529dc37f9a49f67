"""Line plots as inline SVG, styled by the report's own sheet."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from tritonup.bench.results import figure

_WIDTH, _HEIGHT = 460, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 444, 30, 226


def plot(title: str, clients: Sequence[int], series: Mapping[str, Sequence[float | None]]) -> str:
    """A figure with a line for each series, over a logarithmic axis of clients."""
    values = [value for line in series.values() for value in line if value is not None]
    if not values:
        return ""
    ticks = ticks_to(max(values))
    low, span = math.log(min(clients)), math.log(max(clients) / min(clients))

    def x(count: int) -> float:
        share = (math.log(count) - low) / span if span else 0.5
        return round(_LEFT + 12 + share * (_RIGHT - _LEFT - 24), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - value / ticks[-1] * (_BOTTOM - _TOP), 1)

    parts = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, "clients", "middle")]
    for tick in ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>')
        parts.append(_text(_LEFT - 8, y(tick) + 4, f"{tick:,.10g}", "end"))
    labelled = -math.inf
    for count in clients:
        if x(count) - labelled > 26:
            labelled = x(count)
            parts.append(_text(labelled, _BOTTOM + 18, str(count), "middle"))
    for number, (name, line) in enumerate(series.items()):
        known = [(c, value) for c, value in zip(clients, line, strict=True) if value is not None]
        points = " ".join(f"{x(count)},{y(value)}" for count, value in known)
        parts.append(f'<g class="series s{number}"><polyline points="{points}"/>')
        parts += [
            f'<circle cx="{x(count)}" cy="{y(value)}" r="3.5">'
            f"<title>{escape(name)}: {figure(value)} at {count}</title></circle>"
            for count, value in known
        ]
        if len(series) > 1:
            left = _LEFT + 76 * number
            parts += [f'<path d="M{left} 10h22"/>', _text(left + 28, 14, name, "start")]
        parts.append("</g>")
    return (
        f"<figure><figcaption>{escape(title)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def ticks_to(top: float) -> list[float]:
    """Round numbers from 0, at most six, of which the last is not below `top`."""
    top = top or 1
    power = 10.0 ** math.floor(math.log10(top / 5))
    step = next(size * power for size in (1, 2, 5, 10, 20) if size * power * 5 >= top)
    return [step * number for number in range(6) if step * (number - 1) < top]


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'
