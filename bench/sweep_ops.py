"""The sweep's rows for the ops of Kiln's root package, as bench/sweep/ops.go has them."""

from collections.abc import Callable

import torch
from sweep_cases import DTYPES, Draw, Inputs, Results, Row
from torch import Tensor
from torch.nn import functional as F


def each(*draws: Callable[[Draw], Tensor]) -> Inputs:
    return lambda d: [draw(d) for draw in draws]


X, XY, XYZ = (each(*[Draw.normal] * count) for count in (1, 2, 3))
POSITIVE, FRACTION = each(Draw.positive), each(Draw.fraction)
SIGNS = each(lambda d: (2 * d.mask() - 1).to(d.dtype))  # whose products and sums are exact
MASK, MASKS, MASKED = each(Draw.mask), each(Draw.mask, Draw.mask), each(Draw.normal, Draw.mask)
INTEGERS = each(lambda d: d.integers(1 << 20), lambda d: d.integers(100) + 1)
VECTORS = each(lambda d: d.normal(d.rows), lambda d: d.normal(d.columns))
MATRICES = each(
    lambda d: d.normal(d.rows // 8 + 3, d.columns), lambda d: d.normal(d.columns, d.pick(8, 64, 128))
)
CUBE = each(lambda d: d.normal(d.rows // 8 + 1, 8, d.columns))
WIDE = ("f32", "f64")


def op(
    inputs: Inputs,
    function: Callable[..., Results],
    dtypes: tuple[str, ...] = tuple(DTYPES),
    trains: bool = True,
    same_values: bool = True,
) -> Row:
    return Row(inputs, lambda *_: function, dtypes, trains, same_values)


FAMILIES: dict[str, dict[str, Row]] = {
    "arithmetic": {
        "Add": op(XY, torch.add),
        "Sub": op(XY, torch.sub),
        "Mul": op(XY, torch.mul),
        "Div": op(XY, torch.div),
        "Maximum": op(XY, torch.maximum),
        "Minimum": op(XY, torch.minimum),
        "Mul/number": op(X, lambda x: x * 0.3),
        "MulAdd": op(XYZ, lambda x, y, z: torch.addcmul(z, x, y)),
        "Lerp": op(XYZ, torch.lerp),
        "Neg": op(X, torch.neg),
        "Abs": op(X, torch.abs),
        "Sign": op(X, torch.sign),
        "Square": op(X, torch.square),
        "Floor": op(X, torch.floor),
        "Ceil": op(X, torch.ceil),
        "Trunc": op(X, torch.trunc),
        "Round": op(X, torch.round),
        "Reciprocal": op(POSITIVE, torch.reciprocal),
        "Clip": op(X, lambda x: x.clip(-1, 1)),
        "FloorDiv": op(INTEGERS, torch.floor_divide),
        "Mod": op(INTEGERS, torch.remainder),
        "Cast": op(X, lambda x: x.to(torch.bfloat16 if x.dtype == torch.float32 else torch.float32)),
        "Cast/integer": op(X, lambda x: x.int()),
    },
    "function": {
        "Exp": op(X, torch.exp),
        "Expm1": op(X, torch.expm1),
        "Erf": op(X, torch.erf),
        "Sin": op(X, torch.sin),
        "Cos": op(X, torch.cos),
        "Tan": op(X, torch.tan),
        "Sinh": op(X, torch.sinh),
        "Cosh": op(X, torch.cosh),
        "Tanh": op(X, torch.tanh),
        "Atan": op(X, torch.atan),
        "Sqrt": op(POSITIVE, torch.sqrt),
        "Rsqrt": op(POSITIVE, torch.rsqrt),
        "Log": op(POSITIVE, torch.log),
        "Log1p": op(POSITIVE, torch.log1p),
        "Log2": op(POSITIVE, torch.log2),
        "Log10": op(POSITIVE, torch.log10),
        "Asin": op(FRACTION, torch.asin),
        "Acos": op(FRACTION, torch.acos),
        "Atan2": op(XY, torch.atan2),
        "LogAddExp": op(XY, torch.logaddexp),
        "Pow": op(lambda d: [d.positive(), d.fraction()], torch.pow),
        "Pow/cube": op(X, lambda x: x**3),
        "Pow/number": op(POSITIVE, lambda x: x**1.7),
    },
    "activation": {
        "Sigmoid": op(X, torch.sigmoid),
        "LogSigmoid": op(X, F.logsigmoid),
        "Softplus": op(X, F.softplus),
        "Softsign": op(X, F.softsign),
        "SiLU": op(X, F.silu),
        "Mish": op(X, F.mish),
        "GELU": op(X, F.gelu),
        "ReLU": op(X, F.relu),
        "ReLU6": op(X, F.relu6),
        "SELU": op(X, F.selu),
        "HardSigmoid": op(X, F.hardsigmoid),
        "HardSwish": op(X, F.hardswish),
        "GELUTanh": op(X, lambda x: F.gelu(x, approximate="tanh")),
        "LeakyReLU": op(X, F.leaky_relu),
        "ELU": op(X, F.elu),
        "GLU": op(lambda d: [d.normal(d.rows, d.columns // 2 * 2)], F.glu),
    },
    "logic": {
        "Equal": op(XY, torch.eq),
        "NotEqual": op(XY, torch.ne),
        "Less": op(XY, torch.lt),
        "LessEqual": op(XY, torch.le),
        "Greater": op(XY, torch.gt),
        "GreaterEqual": op(XY, torch.ge),
        "IsNaN": op(X, torch.isnan),
        "IsInf": op(X, torch.isinf),
        "IsFinite": op(X, torch.isfinite),
        "IsClose": op(XY, torch.isclose),
        "And": op(MASKS, torch.bitwise_and),
        "Or": op(MASKS, torch.bitwise_or),
        "Xor": op(MASKS, torch.bitwise_xor),
        "Not": op(MASK, torch.bitwise_not),
        "Where": op(lambda d: [*XY(d), d.mask()], lambda x, y, mask: torch.where(mask, x, y)),
        "MaskedFill": op(MASKED, lambda x, mask: x.masked_fill(mask, 2)),
        "NaNToNum": op(X, lambda x: x.nan_to_num(0, 9, -9)),
        "Tril": op(X, torch.tril),
        "Triu": op(X, torch.triu),
    },
    "reduction": {
        "Sum": op(X, lambda x: x.sum(1)),
        "Sum/first": op(X, lambda x: x.sum(0)),
        "Sum/all": op(X, lambda x: x.sum()),
        "Mean": op(X, lambda x: x.mean(1)),
        "Mean/first": op(X, lambda x: x.mean(0)),
        "Prod": op(SIGNS, lambda x: x.prod(1)),
        "Prod/first": op(SIGNS, lambda x: x.prod(0)),
        "Max": op(X, lambda x: x.amax(1)),
        "Max/first": op(X, lambda x: x.amax(0)),
        "Max/all": op(X, lambda x: x.amax()),
        "Min": op(X, lambda x: x.amin(1)),
        "ArgMax": op(X, lambda x: x.argmax(1)),
        "ArgMax/first": op(X, lambda x: x.argmax(0)),
        "ArgMin": op(X, lambda x: x.argmin(1)),
        "Any": op(MASK, lambda x: x.any(1)),
        "Any/first": op(MASK, lambda x: x.any(0)),
        "All": op(MASK, lambda x: x.all(1)),
        "Var": op(X, lambda x: x.var(1)),
        "Var/first": op(X, lambda x: x.var(0)),
        "Std": op(X, lambda x: x.std(1)),
        "Norm": op(X, lambda x: torch.linalg.vector_norm(x, 2, 1)),
        "Norm/all": op(SIGNS, lambda x: torch.linalg.vector_norm(x, 2)),
        "Normalize": op(X, lambda x: F.normalize(x, dim=1)),
        "CosineSimilarity": op(XY, F.cosine_similarity),
        "LogSumExp": op(X, lambda x: x.logsumexp(1)),
        "Softmax": op(X, lambda x: x.softmax(1)),
        "Softmax/first": op(X, lambda x: x.softmax(0)),
        "LogSoftmax": op(X, lambda x: x.log_softmax(1)),
        "LogSoftmax/first": op(X, lambda x: x.log_softmax(0)),
        "CumSum": op(X, lambda x: x.cumsum(1)),
        "CumSum/first": op(X, lambda x: x.cumsum(0)),
        "CumProd": op(SIGNS, lambda x: x.cumprod(1)),
        "CumProd/first": op(SIGNS, lambda x: x.cumprod(0)),
        "Trace": op(X, lambda x: x.diagonal().sum()),
    },
    "sorting": {
        "Sort": op(X, lambda x: x.sort(dim=1, stable=True).values),
        "Sort/first": op(X, lambda x: x.sort(dim=0, stable=True).values),
        "ArgSort": op(X, lambda x: x.argsort(dim=1, stable=True)),
        "TopK": op(X, lambda x: x.topk(min(8, x.size(1) // 2)).values),
        "BottomK": op(X, lambda x: x.topk(min(8, x.size(1) // 2), largest=False).values),
        "Median": op(X, lambda x: x.median(1).values),
        "Quantile": op(X, lambda x: x.to(torch.promote_types(x.dtype, torch.float32)).quantile(0.3, 1)),
        "SearchSorted": op(
            lambda d: [d.normal(d.columns).sort().values, d.normal()],
            lambda x, y: torch.searchsorted(x, y.contiguous()),
        ),
    },
    "indexing": {
        "Take": op(
            lambda d: [d.normal(), d.integers(d.columns, d.columns)], lambda x, i: x.index_select(1, i)
        ),
        "Take/first": op(
            lambda d: [d.normal(), d.integers(d.rows, d.rows)], lambda x, i: x.index_select(0, i)
        ),
        "TakeAlong": op(lambda d: [d.normal(), d.integers(d.columns)], lambda x, i: x.gather(1, i)),
        "TakeAlong/first": op(lambda d: [d.normal(), d.integers(d.rows)], lambda x, i: x.gather(0, i)),
        "IndexAdd": op(lambda d: [*XY(d), d.integers(d.rows, d.rows)], lambda x, y, i: x.index_add(0, i, y)),
        "IndexCopy": op(lambda d: [*XY(d), torch.randperm(d.rows)], lambda x, y, i: x.index_copy(0, i, y)),
        "ScatterAdd": op(lambda d: [*XY(d), d.integers(d.columns)], lambda x, y, i: x.scatter_add(1, i, y)),
        "Scatter": op(lambda d: [*XY(d), d.permutations()], lambda x, y, i: x.scatter(1, i, y)),
        "Put": op(
            lambda d: [d.normal(), d.normal(2, d.columns), torch.tensor(1)],
            lambda x, y, i: x.slice_scatter(y, 0, int(i), int(i) + 2),
        ),
        "MaskedSelect": op(MASKED, torch.masked_select),
        "NonZero": op(MASK, torch.nonzero),
        "OneHot": op(lambda d: [d.integers(16, d.rows * d.columns // 16)], lambda i: F.one_hot(i, 16)),
    },
    "shape": {
        "Reshape": op(X, lambda x: x.reshape(x.size(1), -1)),
        "Flatten": op(X, torch.flatten),
        "Unflatten": op(X, lambda x: x.unflatten(1, (1, -1))),
        "ExpandDims": op(X, lambda x: x.unsqueeze(1)),
        "Squeeze": op(lambda d: [d.normal()[None]], lambda x: x.squeeze(0)),
        "T": op(X, lambda x: x.mT),
        "Permute": op(CUBE, lambda x: x.permute(2, 0, 1)),
        "SwapAxes": op(CUBE, lambda x: x.swapaxes(0, 1)),
        "MoveAxis": op(CUBE, lambda x: x.moveaxis(0, 2)),
        "BroadcastTo": op(X, lambda x: x.expand(2, -1, -1)),
        "Slice": op(X, lambda x: x[:, 1:]),
        "SliceStep": op(X, lambda x: x[:, ::2]),
        "Index": op(X, lambda x: x[:, 1]),
        "Split": op(X, lambda x: x.split([1, x.size(1) - 1], 1)),
        "Chunk": op(X, lambda x: x.chunk(3, 1)),
        "Unbind": op(CUBE, lambda x: x.unbind(1)),
        "Flip": op(X, lambda x: x.flip(1)),
        "Roll": op(X, lambda x: x.roll(1, 1)),
        "Diff": op(X, torch.diff),
        "Repeat": op(X, lambda x: x.repeat_interleave(2, 1)),
        "Tile": op(X, lambda x: x.tile(1, 2)),
        "Unfold": op(X, lambda x: x.unfold(1, 3, 2)),
        "Concat": op(XY, lambda x, y: torch.cat([x, y], 1)),
        "Concat/first": op(XY, lambda x, y: torch.cat([x, y], 0)),
        "Stack": op(XY, lambda x, y: torch.stack([x, y], 1)),
        "Stack/last": op(XY, lambda x, y: torch.stack([x, y], 2)),
        "Pad": op(X, lambda x: F.pad(x, (1, 2))),
        "PadConstant": op(X, lambda x: F.pad(x, (0, 0, 1, 2), value=7)),
        "PadWith": op(X, lambda x: F.pad(x, (1, 2), "reflect")),
        "Diagonal": op(X, torch.diagonal),
        "DiagEmbed": op(lambda d: [d.normal(d.rows // 64 + 1, min(d.columns, 256))], torch.diag_embed),
        "Meshgrid": op(VECTORS, lambda x, y: torch.meshgrid(x, y, indexing="ij")),
    },
    "product": {
        "Outer": op(VECTORS, torch.outer),
        "MatMul": op(MATRICES, torch.matmul),
        "MatMul/vector": op(lambda d: [d.normal(), d.normal(d.columns)], torch.matmul),
        "MatMulAdd": op(
            lambda d: [*MATRICES(d), d.normal(d.pick(8, 64, 128))], lambda x, y, z: torch.addmm(z, x, y)
        ),
        "Einsum": op(MATRICES, lambda x, y: torch.einsum("ij,jk->ki", x, y)),
    },
    "complex": {
        "Complex": op(XY, torch.complex, dtypes=WIDE),
        "Real": op(XY, lambda x, y: torch.complex(x, y).square().real, dtypes=WIDE),
        "Imag": op(XY, lambda x, y: torch.complex(x, y).exp().imag, dtypes=WIDE),
        "Conj": op(XY, lambda x, y: torch.complex(x, y).conj().resolve_conj(), dtypes=WIDE),
        "Angle": op(XY, lambda x, y: torch.complex(x, y).angle(), dtypes=WIDE),
    },
    "creation": {
        "Zeros": op(X, lambda x: x.new_zeros(x.shape), trains=False),
        "Ones": op(X, lambda x: x.new_ones(x.shape), trains=False),
        "Full": op(X, lambda x: x.new_full(x.shape, 3), trains=False),
        "Arange": op(X, lambda x: torch.arange(x.numel()), trains=False),
        "Linspace": op(X, lambda x: torch.linspace(0, 1, x.numel(), dtype=x.dtype), trains=False),
        "Eye": op(X, lambda x: torch.eye(x.size(0), x.size(1), dtype=x.dtype), trains=False),
    },
    "random": {
        "Uniform": op(X, lambda x: torch.rand(x.shape, dtype=x.dtype), trains=False, same_values=False),
        "Normal": op(X, lambda x: torch.randn(x.shape, dtype=x.dtype), trains=False, same_values=False),
        "Integers": op(
            X, lambda x: torch.randint(1000, x.shape, dtype=torch.int32), trains=False, same_values=False
        ),
        "Bernoulli": op(lambda d: [d.fraction().abs()], torch.bernoulli, trains=False, same_values=False),
        "Categorical": op(X, lambda x: x.softmax(1).multinomial(1)[:, 0], trains=False, same_values=False),
        "Permutation": op(X, lambda x: torch.randperm(x.numel()), trains=False, same_values=False),
    },
}
