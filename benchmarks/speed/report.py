"""The figures as a Markdown table, and as one chart."""

from html import escape
from math import inf
from typing import NamedTuple

from benchmarks.speed.timing import Way

HEADING = (
    "| Work | Least s | Median s | CPU s | Peak MB | Beside | Its least s | Ratio of least"
    " | Of medians | Runs | Target |\n|---|--:|--:|--:|--:|---|--:|--:|--:|--:|---|"
)


class Target(NamedTuple):
    ratio: float = inf  # Our time over the other's.
    megabytes: float = inf
    seconds: float = inf


class Row(NamedTuple):
    work: str
    ours: Way
    other: Way | None
    target: Target


def _ratio(ratio):
    return f"{1 / ratio:.1f}x faster" if ratio < 2 / 3 else f"{ratio:.3g}x"


def _verdicts(row):
    _, ours, other, target = row
    if ours.was_stopped:
        yield "stopped unfinished", False
        return
    if target.ratio < inf:
        worst = max(ours.least / other.least, ours.median / other.median)
        yield _ratio(target.ratio), worst <= target.ratio
    if target.megabytes < inf:
        yield f"{target.megabytes:.0f} MB", ours.megabytes <= target.megabytes
    if target.seconds < inf:
        yield f"{target.seconds:g} s", ours.median <= target.seconds


def line(row):
    work, ours, other, _ = row
    cells = [work, *(f"{x:.2f}" for x in (ours.least, ours.median, min(ours.processor)))]
    cells.append(f"{ours.megabytes:.0f}")
    if other:
        ratios = ours.least / other.least, ours.median / other.median
        cells += [other.name, f"{other.least:.3g}", *map(_ratio, ratios)]
        cells.append(f"{len(ours.seconds)}, {len(other.seconds)}")
    else:
        cells += ["", "", "", "", str(len(ours.seconds))]
    cells.append("; ".join(f"{x}: {'met' if ok else '**missed**'}" for x, ok in _verdicts(row)))
    return f"| {' | '.join(cells)} |"


def chart(rows):
    """For each row, a bar for ckptfix and one for what it is compared with."""
    left, room, step = 330, 300, 36
    longest = max(way.median for row in rows for way in (row.ours, row.other))
    shapes = ['<text x="10" y="22" font-weight="bold">Seconds, median of whole processes</text>']
    for number, (work, ours, other, _) in enumerate(rows):
        top = 40 + number * step
        label = escape(work.replace("`", ""))
        shapes.append(f'<text x="{left - 10}" y="{top + 18}" text-anchor="end">{label}</text>')
        bars = (top, ours, "ckptfix", "#1f6feb"), (top + 14, other, other.name, "#afb8c1")
        for y, way, name, colour in bars:
            width, text = room * way.median / longest, f"{way.median:.2f} {escape(name)}"
            shapes += [
                f'<rect x="{left}" y="{y}" width="{width:.1f}" height="13" fill="{colour}"/>',
                f'<text x="{left + width + 6:.1f}" y="{y + 11}">{text}</text>',
            ]
    size = f'width="{left + room + 230}" height="{46 + len(rows) * step}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, background, *shapes, "</svg>\n"])
