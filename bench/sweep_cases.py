"""What a row of the sweep is, which cases it gives, and PyTorch's side of one."""

import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, islice, product
from typing import Any

import torch
from torch import Tensor

DTYPES = {"f32": torch.float32, "f64": torch.float64, "bf16": torch.bfloat16, "f16": torch.float16}
AXES = {
    "mode": ("forward", "train"),
    "size": ("tiny", "medium", "large"),
    "layout": ("dense", "odd", "narrow", "transposed", "broadcast"),
    "dtype": tuple(DTYPES),
    "isa": ("avx512", "avx2"),
}


@dataclass(frozen=True)
class Case:
    name: str
    mode: str
    size: str
    layout: str
    dtype: str
    isa: str

    def __str__(self) -> str:
        return f"{self.name} {self.mode} {self.size} {self.layout} {self.dtype} {self.isa}"


@lru_cache(maxsize=8)
def noise(serial: int, count: int) -> Tensor:
    return torch.randn(count, generator=torch.Generator().manual_seed(serial))


class Draw:
    """Draws the inputs of a case. Those given no shape are matrices of `rows` by `columns`."""

    def __init__(self, case: Case) -> None:
        self.case, self.dtype, self.draws = case, DTYPES[case.dtype], 0
        self.rows, self.columns = self.pick(4, 128, 4096), self.pick(16, 512, 1024)
        if case.layout == "narrow":
            self.rows, self.columns = self.rows * self.columns // 4, 3

    def pick(self, tiny: int, medium: int, large: int) -> int:
        """An extent for the case's size, made odd if its layout is."""
        extent = {"tiny": tiny, "medium": medium, "large": large}[self.case.size]
        return (extent - extent // 37) | 1 if self.case.layout == "odd" else extent

    def wide(self, *shape: int) -> Tensor:
        size = torch.Size(shape or (self.rows, self.columns))
        self.draws += 1
        return noise(self.draws, max(size.numel(), 1 << 22))[: size.numel()].view(size)

    def normal(self, *shape: int) -> Tensor:
        return self.wide(*shape).to(self.dtype)

    def positive(self, *shape: int) -> Tensor:
        return self.wide(*shape).abs().add_(0.1).to(self.dtype)

    def fraction(self, *shape: int) -> Tensor:
        """From -0.9 to 0.9."""
        return self.wide(*shape).mul(100).frac_().mul_(0.9).to(self.dtype)

    def mask(self, *shape: int) -> Tensor:
        return self.wide(*shape) > 0

    def integers(self, below: int, *shape: int) -> Tensor:
        return (self.wide(*shape).view(torch.int32) % below).long()

    def permutations(self) -> Tensor:
        """An order of the columns for each row."""
        return torch.randperm(self.columns)[
            (torch.arange(self.columns) + self.integers(self.columns, self.rows, 1)) % self.columns
        ]


Inputs = Callable[[Draw], list[Tensor]]
Results = Tensor | Sequence[Tensor]


@dataclass(frozen=True)
class Row:
    """An op or a layer. Among its inputs and among its results, floats come first."""

    inputs: Inputs
    build: Callable[..., Callable[..., Results]]  # makes the function or the module for such inputs
    dtypes: tuple[str, ...] = tuple(DTYPES)
    trains: bool = True
    same_values: bool = True  # false where either side draws its own numbers or weights


def cases_of(name: str, row: Row, allowed: dict[str, Sequence[str]], count: int, seed: int) -> list[Case]:
    """About `count` cases, or all if that is 0. Five are enough for each value of each axis to be in one."""
    axes = dict(allowed, dtype=[dtype for dtype in allowed["dtype"] if dtype in row.dtypes])
    if count == 0 or not axes["dtype"]:
        return [Case(name, *values) for values in product(*axes.values())]
    shuffle = random.Random(f"{name} {seed}").sample
    columns = [shuffle(list(islice(cycle(shuffle(v, len(v))), count)), count) for v in axes.values()]
    return list(dict.fromkeys(Case(name, *values) for values in zip(*columns, strict=True)))


class Trial:
    """PyTorch's side of a case. Its results are made contiguous, as Kiln's are."""

    def __init__(self, case: Case, row: Row) -> None:
        draw = Draw(case)
        inputs = row.inputs(draw)
        self.function = row.build(*inputs)
        self.stored = [x.contiguous().detach() for x in inputs]
        self.views: list[dict[str, Any]] = [{} for _ in inputs]
        self.forward: Callable[[], Results] = lambda: self.function(*self.stored)
        self.lay_out(case.layout)

        weights = self.function.parameters() if isinstance(self.function, torch.nn.Module) else ()
        self.leaves: list[Tensor] = [*(x for x in self.stored if x.is_floating_point()), *weights]
        self.seeds: list[Tensor] = []
        if case.mode == "train" and row.trains and self.leaves:
            with torch.no_grad():
                floats = [y for y in self.results() if y.is_floating_point()]
            self.seeds = [draw.wide(y.numel()).view(y.shape).to(y.dtype) for y in floats]
        for leaf in self.leaves:
            leaf.requires_grad_(bool(self.seeds))
        if isinstance(self.function, torch.nn.Module):
            self.function.train(bool(self.seeds))

    def lay_out(self, layout: str) -> None:
        """Stores the first matrix transposed, or only one slice of the last one, for a view to undo."""
        matrices = [i for i, x in enumerate(self.stored) if x.dim() > 1]
        if not matrices or layout not in ("transposed", "broadcast"):
            return
        i = matrices[0 if layout == "transposed" else -1]
        x = self.stored[i]
        shape, transposed = x.shape, layout == "transposed"
        x = self.stored[i] = x.mT.contiguous() if transposed else x[:1]
        self.views[i] = {"transposed": True} if transposed else {"broadcast": shape}
        before, after = self.stored[:i], self.stored[i + 1 :]
        self.forward = lambda: self.function(*before, x.mT if transposed else x.expand(shape), *after)

    def results(self) -> list[Tensor]:
        y = self.forward()
        out = [y.contiguous()] if isinstance(y, Tensor) else [part.contiguous() for part in y]
        if not self.seeds:
            return out
        out = out[: len(self.seeds)]
        return out + [g.contiguous() for g in torch.autograd.grad(out, self.leaves, self.seeds)]

    def tensors(self) -> dict[str, Tensor]:
        """What Kiln's side is made from."""
        inputs = {f"input{i}": x.detach() for i, x in enumerate(self.stored)}
        return inputs | {f"seed{i}": seed for i, seed in enumerate(self.seeds)}


def seconds_per_call(run: Callable[[], object], seconds: float) -> float:
    """The median over batches of calls that together take `seconds`. Batches are long enough to time.

    One batch alone may have met a stall, so it is enough only if it is very long.
    """
    times: list[float] = []
    calls, total = 1, 0.0
    while total < (seconds if len(times) > 1 else 8 * seconds):
        start = time.perf_counter()
        for _ in range(calls):
            run()
        elapsed = time.perf_counter() - start
        total += elapsed
        if elapsed < seconds / 16 and not times:
            calls *= 2
        else:
            times.append(elapsed / calls)
    return statistics.median_low(times)
