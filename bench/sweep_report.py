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


def line(label: str, values: list[float]) -> str:
    slow = sum(value < SLOW for value in values)
    return f"| {label} | {len(values)} | {geometric_mean(values):.2f}x | {slow} | {min(values):.2f}x |"


def summary(records: list[Record], worst: int) -> Iterator[str]:
    timed = [record for record in records if "torch" in record]
    groups: dict[str, list[float]] = defaultdict(list)
    for axis in ("table", "family", "mode", "size", "layout", "dtype", "isa"):
        for record in sorted(timed, key=lambda record: record[axis]):
            groups[f"{axis}: {record[axis]}"] += ratios(record)
    for interface in INTERFACES:
        groups[f"interface: {interface}"] = [r for record in timed for r in ratios(record, [interface])]
    groups["**all**"] = [r for record in timed for r in ratios(record)]

    yield f"| Kiln against PyTorch | Timings | Geometric mean | Below {SLOW}x | Worst |"
    yield "|---|--:|--:|--:|--:|"
    yield from (line(label, values) for label, values in groups.items() if values)
    yield "\n| Worst cases | PyTorch, µs | Plain, µs | Compiled, µs | Ratio |"
    yield "|---|--:|--:|--:|--:|"
    for record in sorted(timed, key=lambda record: min(ratios(record)))[:worst]:
        times = (f"{1e6 * record[side]:.1f}" if side in record else "" for side in ("torch", *INTERFACES))
        yield f"| {describe(record)} | {' | '.join(times)} | {min(ratios(record)):.2f}x |"
    for record in records:
        if "problem" in record:
            yield f"\n{describe(record)}: {record['problem']}"
