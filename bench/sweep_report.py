"""Summarises the sweep's measurements in Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import geometric_mean
from typing import Any

Record = dict[str, Any]
INTERFACES = ("plain", "compiled")
SLOW = 0.8


def ratios(record: Record, interfaces: Iterable[str] = INTERFACES) -> list[float]:
    """How many times faster than PyTorch Kiln is, through each interface that can run the case."""
    return [record["torch"] / record[interface] for interface in interfaces if interface in record]


def describe(record: Record) -> str:
    return " ".join(record[axis] for axis in ("name", "mode", "size", "layout", "dtype", "isa"))


def line(labels: Iterable[str], records: list[Record]) -> str:
    cells = [*labels, str(len(records))]
    for interface in INTERFACES:
        values = [ratio for record in records for ratio in ratios(record, [interface])]
        slow = sum(value < SLOW for value in values)
        cells += [f"{geometric_mean(values):.2f}x", f"{slow / len(values):.1%}"] if values else ["", ""]
    return f"| {' | '.join(cells)} |"


def summary(records: list[Record], axes: list[str], worst: int) -> Iterator[str]:
    """A line for each combination of the axes, with its geometric means, and then the worst cases."""
    timed = [record for record in records if "torch" in record]
    groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for record in timed:
        groups[tuple(record[axis] for axis in axes)].append(record)

    yield f"| {' | '.join(axes)} | Cases | Plain | Below {SLOW}x | Compiled | Below {SLOW}x |"
    yield "|---" * len(axes) + "|--:" * 5 + "|"
    yield from (line(labels, groups[labels]) for labels in sorted(groups, reverse=True))
    yield line(["all"] * len(axes), timed)
    yield "\n| Worst cases | PyTorch, µs | Plain, µs | Compiled, µs | Ratio |"
    yield "|---|--:|--:|--:|--:|"
    for record in sorted(timed, key=lambda record: min(ratios(record)))[:worst]:
        times = (f"{1e6 * record[side]:.1f}" if side in record else "" for side in ("torch", *INTERFACES))
        yield f"| {describe(record)} | {' | '.join(times)} | {min(ratios(record)):.2f}x |"
    for record in records:
        if "problem" in record:
            yield f"\n{describe(record)}: {record['problem']}"
