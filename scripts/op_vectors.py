"""Writes the test vectors of package kiln: python scripts/op_vectors.py

A case is named like a call, "Sum cube 0 2": one of Kiln's ops, then inputs and numbers. The file holds
"in/NAME" for each input, "out/CASE" for the outputs, and "grad/CASE" for the gradients of the float inputs,
flattened and joined, when the outputs' gradients are the first elements of "in/seed".
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jax.extend.random import threefry_2x32
from model_vectors import ROOT, write
from ssm_reference import Tensors
from torch import Tensor
from torch.nn import functional

INF, NAN = math.inf, math.nan


def draw(*shape: int) -> Tensor:
    """Distinct odd multiples of 1/64 within 4 of zero: every float type holds them, and none is at a kink."""
    return ((torch.randperm(256)[: math.prod(shape)] * 2 - 255) / 64).reshape(shape).double()


def floats(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def inputs() -> Tensors:
    x, y, z = draw(3, 19)  # 19 is a whole vector and a part of one at every width
    column, row, scalar = draw(9).split([3, 5, 1])
    left, right = torch.cartesian_prod(*[floats(-INF, -2, 0, 0.5, INF, NAN)] * 2).T
    extremes = [-(2**31), 2**31 - 1, -7, 7, -6, 6, 0, 1, -1]
    return {
        "seed": draw(256),
        "x": x,
        "y": y,
        "z": z,
        "positive": x.abs(),
        "column": column.reshape(3, 1),
        "row": row,
        "scalar": scalar.reshape(()),
        "one": draw(1, 1),
        "empty": draw(0, 5),
        "matrix": draw(3, 5),
        "tall": draw(5, 2),
        "cube": draw(2, 3, 5),
        "stack": draw(2, 1, 5, 2),
        "edge": floats(-INF, -100, -30, -2.5, -1, -0.5, -0.0, 0, 2**-14, 0.5, 1, 1.5, 30, 100, INF, NAN),
        "edge_finite": floats(-100, -30, -6, -3, -0.0, 0, 2**-14, 3, 6, 30, 100),
        "edge_wide": floats(1, -INF, 0, -INF, -INF, -INF, 1, NAN, 2, 1024, 0, 1020).reshape(4, 3).tile(3),
        "unit": x / 4,
        "edge_zeros": floats(3, 0, 2, 1, 0, 0, 2, -1, 2, -1, 0.5, 0, 0, 0, 0, 0).reshape(4, 4),
        "zeros": floats(3, 0, 2, 1, 0, 0, 2, -1, 2, -1, 0.5, 0).reshape(3, 4),
        "edge_powers": floats(2**-14, 0.125, 1, 2, 8, 10, 8192),
        "rising": floats(-INF, -1, -0.0, 0.5, 0.5, 3, 30),
        "edge_left": left,
        "edge_right": right,
        "edge_rows": floats(1, 3, 3, -INF, 0, 1, -INF, -INF, -INF, 1, NAN, 2, 1024, 0, -512).reshape(5, 3),
        "edge_ties": floats(1, 3, 3, -INF, -INF, -INF, INF, 2, 2).reshape(3, 3),
        "bool": torch.rand(19) < 0.5,
        "mask": torch.tensor([[1, 0, 1, 1, 0], [0, 0, 0, 1, 0], [1, 1, 1, 1, 1]]).bool(),
        "u8": torch.tensor([0, 1, 2, 127, 128, 200, 255, 3, 255]).to(torch.uint8),
        "i32": torch.tensor(extremes).int(),
        "i64": torch.tensor([-(2**63) + 1, 2**63 - 1, 2**53 + 1, -(2**40) - 1, 9, -9, 0, 1, -1]),
        "divisor": torch.tensor([3, -1, 2, -2, -3, 3, 5, 7, -7]).int(),
        "counts": torch.randint(-9, 10, (3, 3)).int(),
        "picks": torch.tensor([2, 0, 2, 1]).int(),
        "repeats": torch.tensor([8, 0, 0, 3, 3, 3, 1, 8, 5]),
        "grid": torch.tensor([[1, 1], [0, 2]]),
        "places": torch.tensor([[4, 4], [0, 3], [2, 2]]),
    }


def reducer(f: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *axes: f(x, dim=axes or tuple(range(x.dim())))


def take(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return x[(slice(None),) * (axis % x.dim()) + (indices.long(),)]


def index_add(x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
    return x.index_add(axis, indices, updates.expand_as(take(x, axis, indices)))


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    return functional.pad(x.movedim(axis, -1), (before, after)).movedim(-1, axis)


def pad_with(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    return functional.pad(x.movedim(axis, -1), (before, after), mode).movedim(-1, axis)


def slice_step(x: Tensor, axis: int, start: int, end: int, step: int) -> Tensor:
    return take(x, axis, torch.tensor(range(x.shape[axis])[start:end:step]))


def sort(x: Tensor, axis: int, order: str) -> tuple[Tensor, ...]:
    return tuple(x.sort(dim=axis, descending=order == "descending", stable=True))


def first(order: str) -> Callable[..., tuple[Tensor, ...]]:
    """PyTorch's topk leaves the order of ties open."""
    return lambda x, axis, k: tuple(y.narrow(axis, 0, k) for y in sort(x, axis, order))


def prod(x: Tensor, *axes: int) -> Tensor:
    for axis in sorted(axes or range(x.dim()), reverse=True):
        x = x.prod(axis)
    return x


def index_copy(x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
    """One at a time, since PyTorch leaves open which of several updates is kept."""
    for i, update in zip(indices.long(), updates.expand_as(take(x, axis, indices)).unbind(axis), strict=True):
        x = x.index_copy(axis, i[None], update.unsqueeze(axis))
    return x


def scatter(x: Tensor, axis: int, indices: Tensor, updates: Tensor) -> Tensor:
    for i, update in zip(indices.split(1, axis), updates.expand(indices.shape).split(1, axis), strict=True):
        x = x.scatter(axis, i, update)
    return x


def sign(x: Tensor) -> Tensor:
    """As in NumPy, the sign of NaN is NaN."""
    return torch.where(x.isnan(), x.detach(), x.sign())


def tensor_like(x: Tensor, y: Tensor | float) -> Tensor:
    return y if isinstance(y, Tensor) else torch.tensor(y, dtype=x.dtype)


# The ops that are not just PyTorch's of the same name in lower case.
OPS: dict[str, Callable[..., Any]] = {
    "MulAdd": lambda x, y, z: x * y + z,
    "FloorDiv": torch.floor_divide,
    "Mod": torch.remainder,
    "Maximum": lambda x, y: torch.maximum(x, tensor_like(x, y)),
    "Minimum": lambda x, y: torch.minimum(x, tensor_like(x, y)),
    "Sign": sign,
    "Abs": lambda x: x * sign(x.detach()),
    "Clip": lambda x, lo, hi: torch.where(x.isnan(), x, x.clip(lo, hi)),  # a NaN passes its gradient on
    "Softplus": lambda x: functional.softplus(x, threshold=700),
    "SiLU": functional.silu,
    "GELU": functional.gelu,
    "GELUTanh": lambda x: functional.gelu(x, approximate="tanh"),
    "LeakyReLU": lambda x, slope: torch.where(x > 0, x, x * slope),
    "HardSigmoid": lambda x: functional.relu6(x + 3) / 6,  # hardsigmoid's slope is rounded to f32
    "Equal": torch.eq,
    "NotEqual": torch.ne,
    "LessEqual": torch.le,
    "GreaterEqual": torch.ge,
    "And": torch.bitwise_and,
    "Or": torch.bitwise_or,
    "Xor": torch.bitwise_xor,
    "Not": torch.logical_not,
    "Reshape": lambda x, *shape: x.reshape(shape),
    "ExpandDims": torch.unsqueeze,
    "Permute": lambda x, *axes: x.permute(axes or tuple(reversed(range(x.dim())))),
    "T": lambda x: x.mT,
    "BroadcastTo": lambda x, *shape: x.expand(shape),
    "Slice": lambda x, axis, start, end: x.movedim(axis, 0)[start:end].movedim(0, axis),
    "Index": torch.select,
    "Split": lambda x, axis, *sizes: x.split(sizes, axis),
    "Flip": lambda x, axis: x.flip(axis),
    "Pad": pad,
    "Concat": lambda axis, *xs: torch.cat(xs, axis),
    "Stack": lambda axis, *xs: torch.stack(xs, axis),
    "Sum": reducer(torch.sum),
    "Mean": reducer(torch.mean),
    "Max": reducer(torch.amax),
    "Min": reducer(torch.amin),
    "Any": lambda x, *axes: reducer(torch.any)(x.bool(), *axes),
    "All": lambda x, *axes: reducer(torch.all)(x.bool(), *axes),
    "LogSoftmax": torch.log_softmax,
    "Take": take,
    "TakeAlong": lambda x, axis, indices: x.take_along_dim(indices, axis),
    "IndexAdd": index_add,
    "IndexCopy": index_copy,
    "Scatter": scatter,
    "Sort": sort,
    "ArgSort": lambda *args: sort(*args)[1],
    "TopK": first("descending"),
    "BottomK": first("ascending"),
    "Median": lambda x, axis: x.median(axis).values,
    "Quantile": lambda x, axis, q: x.quantile(q, axis),
    "Prod": prod,
    "Var": lambda x, correction, *axes: x.var(axes or None, correction=int(correction == "sample")),
    "Std": lambda x, correction, *axes: x.std(axes or None, correction=int(correction == "sample")),
    "Norm": lambda x, p, *axes: torch.linalg.vector_norm(x, p, axes or None),
    "Normalize": lambda x, axis: functional.normalize(x, dim=axis),
    "CosineSimilarity": torch.cosine_similarity,
    "Diff": lambda x, axis: x.diff(dim=axis),
    "Diagonal": lambda x, offset: x.diagonal(offset, -2, -1),
    "DiagEmbed": torch.diag_embed,
    "Outer": lambda x, y: torch.tensordot(x, y, 0),
    "MaskedFill": torch.masked_fill,
    "MaskedSelect": torch.masked_select,
    "OneHot": lambda x, classes: functional.one_hot(x.long(), classes),
    "NaNToNum": torch.nan_to_num,
    "Unflatten": lambda x, axis, *extents: x.unflatten(axis, extents),
    "SliceStep": slice_step,
    "Unfold": Tensor.unfold,
    "Chunk": lambda x, axis, count: x.chunk(count, axis),
    "Repeat": lambda x, axis, count: x.repeat_interleave(count, axis),
    "Tile": lambda x, *counts: x.tile(counts),
    "Roll": lambda x, axis, shift: x.roll(shift, axis),
    "Meshgrid": lambda *vectors: torch.meshgrid(*vectors, indexing="ij"),
    "PadConstant": lambda x, axis, before, after, value: pad(x - value, axis, before, after) + value,
    "PadWith": pad_with,
    "Linspace": lambda dtype, start, end, n: torch.linspace(start, end, n, dtype=dtype),
    "Eye": lambda dtype, rows, columns: torch.eye(rows, columns, dtype=dtype),
    "ScatterAdd": lambda x, axis, indices, updates: x.scatter_add(
        axis, indices, updates.expand(indices.shape)
    ),
}

# Each op on the left is applied to each list of arguments on the right.
CASES = {
    "Neg Abs Sign Square Floor Ceil Round ReLU": "x, edge, i32",
    "Reciprocal Exp Expm1 Sin Cos Tanh Erf Sigmoid Softplus SiLU GELU": "x, edge",
    "Sqrt Rsqrt Log Log1p": "positive, edge",
    "Neg Abs Square": "u8, i64",
    "Exp Sqrt Reciprocal": "counts, scalar, empty",
    "Add Sub Mul Div Maximum Minimum": "x y, column row, x 0.75, edge_left edge_right, i32 divisor, u8 u8",
    "Add Mul": "scalar matrix, one row, empty row, i64 i32, i64 3, u8 i32, i32 0.5, bool 2, x bool",
    "Pow": "positive y, x 2, x 3, x 0, positive -0.5, edge_left edge_right",
    "MulAdd": "x y z, column row scalar, x 2 0.5, i32 divisor 1",
    "FloorDiv Mod": "i32 divisor, i64 divisor, i32 -4, i32 4, i64 3, u8 7",
    "Clip": "x -1 2, matrix column one, edge -1 1.5, i32 -6 6, i32 -0.5 2.5",
    "Equal NotEqual Less LessEqual Greater GreaterEqual": "edge_left edge_right, i64 i32, u8 128, mask mask",
    "Less": "column row, i32 0.5, i64 9007199254740993",
    "IsNaN IsFinite": "edge, i64",
    "And Or Xor": "mask mask, i32 divisor, i64 255, u8 15",
    "Not": "bool",
    "Where": "bool x y, mask column row, bool x 0, bool 1.5 2, bool 1 0",
    "Reshape": "cube 5 -1, scalar 1 1, one, empty 5 0 2",
    "ExpandDims": "matrix 1, row -1, scalar 0",
    "Squeeze": "column 1, stack -3",
    "Permute": "cube, cube 1 2 0, cube 0 -1 1, scalar, empty, mask, counts",
    "SwapAxes": "cube 0 -1",
    "T": "cube",
    "BroadcastTo": "column 2 3 4, scalar 3, one 0 2",
    "Slice": "cube 1 1 3, x 0 -18 -1, matrix 1 2 2, i64 0 1 4, u8 0 2 9",
    "Index": "cube 1 -1, row 0 2",
    "Split": "cube 2 2 0 3, x 0 17 2",
    "Flip": "cube 1, x 0, empty 0, bool 0, u8 0",
    "Pad": "matrix 0 1 0, x -1 2 3, empty 0 1 1, mask 1 0 2",
    "Concat": "0 x row y, -1 matrix column, 0 matrix empty matrix, 0 u8 i32, 0 bool bool",
    "Stack": "0 x y, -1 x y, 0 scalar scalar",
    "Sum Mean Max Min": "cube, cube 1, cube 0 2, cube -1 0 1, x, scalar, column 1, empty 1, edge_ties 1",
    "Sum Mean": "empty 0, edge_rows 1",
    "Sum Max Min": "i32, i64, u8, mask 0",
    "Any All": "mask, mask 0, mask 1, edge, u8, empty 0",
    "ArgMax": "cube 0, cube -1, x 0, edge_rows 1, edge_rows 0, u8 0, i64 0",
    "CumSum": "cube 1, x 0, empty 0, edge_rows 1, i32 0, u8 0, mask 1",
    "LogSumExp Softmax LogSoftmax": "matrix 0, x -1, column 1, empty 0, edge_rows 1",
    "Take": "matrix 0 picks, cube 1 grid, x -1 places, i64 0 picks, mask 1 grid",
    "TakeAlong": "matrix 1 places, tall 0 places",
    "IndexAdd": "matrix 0 picks row, matrix 1 picks column, i32 0 repeats divisor",
    "ScatterAdd": "matrix 1 places column, tall 0 places scalar",
    "MatMul": "matrix tall, cube tall, cube stack, matrix stack, x y, matrix row, row tall, row stack, "
    "cube row, column one, empty tall, counts counts, u8 u8",
}

# Ops made of the pieces that those above exercise, which slow devices need not try in every way.
COMPOSITES = {
    "LogSigmoid Softsign Mish GELUTanh ReLU6 SELU HardSigmoid HardSwish": "x, edge_finite",
    "LeakyReLU ELU": "x 0.25, edge_finite 1.5",
    "LeakyReLU": "matrix column",
    "GLU": "tall 1, cube 0",
    "Trunc IsInf": "edge, i32",
    "Tan Asin Acos": "unit",
    "Asin Acos": "edge",
    "Atan Sinh Cosh": "x, edge_finite",
    "Log2 Log10": "positive, edge_powers, edge",
    "Atan2 LogAddExp": "x y, column row, edge_zeros edge_zeros",
    "Lerp": "x y unit, column row 0.25",
    "IsClose": "x y 0.5 1, edge_left edge_right 1 0.25",
    "NaNToNum": "edge 7 8 -9",
    "ArgMin": "cube 0, edge_rows 1, i64 0",
    "Prod": "matrix 0, zeros 1, edge_zeros, empty 0, scalar, counts 1",
    "CumProd": "matrix 0, matrix 1, zeros 1, zeros 0, one 1, empty 0, counts 0, mask 1",
    "Softmax LogSoftmax": "edge_wide 1",
    "Diff": "cube 1, i32 0, column 1",
    "Var Std": "cube sample, cube population 1, cube sample 0 2, "
    "edge_zeros population 1, column population 1",
    "Norm": "cube 2, cube 1 0, cube 3 1 2, cube inf 1, edge_zeros 2 1, edge_zeros 0.5 1, empty 2 0",
    "Normalize": "cube 1, x 0",
    "CosineSimilarity": "x y 0, matrix row -1",
    "Sort": "cube 1 ascending, x 0 descending, edge_rows 1 descending, u8 0 ascending, empty 1 ascending",
    "ArgSort": "edge 0 descending, edge_left 0 ascending, i64 0 descending, i32 0 descending, "
    "mask 1 ascending, empty 0 ascending, one 0 ascending",
    "TopK BottomK": "x 0 1, cube -1 2, edge_left 0 2, matrix 0 0",
    "Median": "cube 0, cube 2, i32 0, edge 0",
    "Quantile": "x 0 0.3, cube 1 1, edge 0 0.5",
    "SearchSorted": "rising edge, rising matrix",
    "IndexCopy": "matrix 0 picks row, i32 0 repeats divisor",
    "Scatter": "matrix 1 places column, tall 0 places scalar",
    "Tril Triu": "cube 0, matrix -1, mask 2, empty 0",
    "Diagonal": "cube 0, cube 3, matrix -1, matrix 9, counts 0",
    "DiagEmbed": "tall, u8",
    "Trace": "matrix",
    "Outer": "row tall, u8 u8",
    "MaskedFill": "cube mask -inf, matrix mask scalar",
    "MaskedSelect": "cube mask, x bool",
    "NonZero": "mask, edge, scalar, empty",
    "OneHot": "grid 3, picks 5",
    "Flatten": "cube 1 -1, stack 0 2, empty 0 1",
    "Unflatten": "stack 3 -1 1, empty 1 1 -1",
    "MoveAxis": "cube 0 -1, stack 2 0",
    "SliceStep": "x 0 1 19 3, cube 2 -1 -6 -2, x 0 17 2 -4, x 0 0 5 99, matrix 1 2 2 -1, u8 0 0 9 2",
    "Unfold": "x 0 4 3, cube 1 2 1",
    "Chunk": "x 0 4, cube 2 4, empty 0 2",
    "Unbind": "cube 1",
    "Repeat": "matrix 0 2, row -1 3, row 0 0",
    "Tile": "tall 2, row 2 3, tall 0 1",
    "Roll": "cube 2 2, x 0 -20, empty 0 1",
    "Meshgrid": "row row, picks divisor",
    "PadConstant": "matrix 1 2 1 -1.5",
    "PadWith": "cube 1 2 1 reflect, matrix 1 0 7 replicate, cube -1 5 2 circular",
    "Linspace": "f32 -1 2.5 7, f32 3 4 1, f32 0 1 0",
    "Eye": "f32 2 3, f32 3 1",
}


def constant(word: str) -> float | str | torch.dtype:
    if word[-1].isdigit() and not word[0].isalpha() or word.endswith("inf"):
        return int(word) if word.lstrip("-").isdigit() else float(word)
    return torch.float32 if word == "f32" else word


def case(op: str, words: list[str], given: Tensors) -> Tensors:
    args = [given[word].clone() if word in given else constant(word) for word in words]
    tracked = [a.requires_grad_() for a in args if isinstance(a, Tensor) and a.is_floating_point()]
    result = (OPS.get(op) or getattr(torch, op.lower(), None) or getattr(functional, op.lower()))(*args)
    outputs = result if isinstance(result, tuple) else (result,)
    name = " ".join([op, *words])
    vectors = {f"out/{name}" + "'" * i: y.clone() for i, y in enumerate(outputs)}
    if outputs[0].requires_grad:
        results = [y for y in outputs if y.requires_grad]
        seeds = [given["seed"][: y.numel()].reshape(y.shape) for y in results]
        grads = torch.autograd.grad(results, tracked, seeds)
        vectors[f"grad/{name}"] = torch.cat([g.flatten() for g in grads])
    return vectors


def threefry(path: Path) -> None:
    """Keys, counters and results as pairs of words, from JAX."""
    words = np.random.default_rng(0).integers(2**32, size=(19, 2, 2), dtype=np.uint32)
    results = np.stack([threefry_2x32(key, counter) for key, counter in words])
    pairs = {"key": words[:, 0], "counter": words[:, 1], "result": results}
    write(path, {name: torch.from_numpy(pair.astype(np.int32)) for name, pair in pairs.items()})


def main() -> None:
    torch.manual_seed(0)
    given = inputs()
    for file, cases in {"ops": CASES, "composites": COMPOSITES}.items():
        vectors = {f"in/{name}": t.clone() for name, t in given.items()}
        for ops, calls in cases.items():
            for op in ops.split():
                for call in calls.split(","):
                    vectors |= case(op, call.split(), given)
        write(ROOT / f"testdata/{file}.safetensors", vectors)
    threefry(ROOT / "internal/threefry/testdata/blocks.safetensors")


if __name__ == "__main__":
    main()
