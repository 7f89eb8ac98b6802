"""Draws the README's chart from the tables that compare.py prints.

    python bench/chart.py docs/performance.md >docs/speed.svg

Each second-level heading whose first table is such a one becomes a panel.
"""

import math
import re
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import NamedTuple

MODES = {"forward": "#e8590c", "training": "#1c7ed6"}
TICKS = (0.5, 1, 2, 4, 8, 16)  # on a scale of logarithms, so that half as fast looks as far off as twice
LABEL_WIDTH, DOUBLING, ROW_HEIGHT, TOP = 190, 52, 22, 64
PANEL_WIDTH = LABEL_WIDTH + DOUBLING * (len(TICKS) - 1) + 20
INK = "#768390"  # legible on a light page and on a dark one


class Row(NamedTuple):
    label: str
    speed_ups: list[float]


def panels(markdown: str) -> Iterator[tuple[str, list[Row]]]:
    for section in re.split(r"^## ", markdown, flags=re.MULTILINE)[1:]:
        if table := re.search(r"^\| Case \| Shape .* Speed-up \|\n.*\n((?:\|.*\n)+)", section, re.MULTILINE):
            yield section.partition("\n")[0], [row_of(line) for line in table[1].splitlines()]


def row_of(line: str) -> Row:
    case, shape, *_, speed_ups = (cell.strip() for cell in line.strip("|").split("|"))
    return Row(f"{case.split('`')[1]} {shape}", [float(x) for x in re.findall(r"([\d.]+)x", speed_ups)])


def position(speed_up: float) -> float:
    return LABEL_WIDTH + DOUBLING * math.log2(min(speed_up, TICKS[-1]) / TICKS[0])


def text(words: str, x: float, y: float, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " " + style}>{escape(words)}</text>'


def panel(title: str, rows: list[Row]) -> Iterator[str]:
    yield text(title, position(1), TOP - 24, 'font-weight="bold" font-size="13"')
    for tick in TICKS:
        x, opacity = position(tick), 1 if tick == 1 else 0.25
        yield f'<path d="M{x:.0f} {TOP}v{ROW_HEIGHT * len(rows)}" stroke="{INK}" opacity="{opacity}"/>'
        yield text(f"{tick}x", x, TOP - 6, 'text-anchor="middle"')
    for number, row in enumerate(rows):
        top = TOP + number * ROW_HEIGHT
        yield text(row.label, LABEL_WIDTH - 4, top + 15, 'text-anchor="end"')
        for i, (speed_up, colour) in enumerate(zip(row.speed_ups, MODES.values(), strict=False)):
            x, y = position(speed_up), top + 7 + 9 * i
            yield f'<path d="M{position(1):.0f} {y}H{x:.1f}" stroke="{colour}" stroke-width="8"/>'
            yield text(f"{speed_up:.1f}", max(x, position(1)) + 3, y + 3, 'font-size="9"')


def chart(markdown: str) -> str:
    found = list(panels(markdown))
    width, height = PANEL_WIDTH * len(found), TOP + ROW_HEIGHT * max(len(rows) for _, rows in found) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
        f' font-family="sans-serif" font-size="11" fill="{INK}">',
        text("Kiln's speed over the fastest peer's", 8, 16, 'font-size="13"'),
    ]
    for i, (mode, colour) in enumerate(MODES.items()):
        lines.append(text(f"■ {mode}", 250 + 80 * i, 16, f'font-size="13" fill="{colour}"'))
    for i, (title, rows) in enumerate(found):
        lines += [f'<g transform="translate({i * PANEL_WIDTH})">', *panel(title, rows), "</g>"]
    return "\n".join([*lines, "</svg>"])


if __name__ == "__main__":
    print(chart(Path(sys.argv[1]).read_text()))
