"""The sweep's rows for layers, as bench/sweep/layers.go has them."""

from collections.abc import Callable
from functools import partial

import torch
import torch_mamba
import torch_mamba3
import torch_recurrent
from sweep_cases import Draw, Inputs, Results, Row
from torch import Tensor, nn
from torch.nn import functional as F

TUNING = torch_mamba.Tuning()
attend = partial(F.scaled_dot_product_attention, enable_gqa=True)


def pure(inputs: Inputs, function: Callable[..., Results], same_values: bool = True) -> Row:
    return Row(inputs, lambda *_: function, same_values=same_values)


def module(inputs: Inputs, build: Callable[[Tensor], nn.Module]) -> Row:
    return Row(inputs, lambda x, *_: build(x).to(x.dtype), same_values=False)


class Pass(nn.Module):
    """A function of some modules, or of some weights, and of inputs."""

    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module | Tensor) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ParameterList(parts)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*self.parts, *inputs)


def matrices(
    m: tuple[int, ...], k: tuple[int, ...], n: tuple[int, ...], batch: tuple[int, ...] = ()
) -> Inputs:
    """Operands whose extents are given for each size."""

    def inputs(d: Draw) -> list[Tensor]:
        lead, depth = [d.pick(*batch)] if batch else [], d.pick(*k)
        return [d.normal(*lead, d.pick(*m), depth), d.normal(*lead, depth, d.pick(*n))]

    return inputs


def weighted(rows: tuple[int, ...], width: tuple[int, ...]) -> Inputs:
    return lambda d: [d.normal(d.pick(*rows), d.pick(*width)), d.normal(d.pick(*width), d.pick(*width))]


def features(d: Draw) -> list[Tensor]:
    return [d.normal(d.pick(4, 64, 512), d.pick(16, 256, 512))]


def images(d: Draw) -> list[Tensor]:
    """Narrow ones are many and small, as in a network's last layers."""
    batch, channels, side = d.pick(1, 4, 8), 4 * d.pick(1, 8, 16), d.pick(8, 28, 56)
    if d.case.layout == "narrow":
        channels, side = channels * side // 7, 7
    return [d.normal(batch, channels, side, side)]


def tokens(d: Draw) -> list[Tensor]:
    return [d.normal(d.pick(1, 2, 2), d.pick(8, 64, 256), 32 * d.pick(1, 4, 8))]


def convolution(
    taps: int = 3,
    rank: int = 2,
    group: int = 0,
    ends: tuple[int, int] = (0, 0),
    last: bool = False,
    **options: int,
) -> Row:
    """`group` is the channels in each group, and `ends` fixes those of the input or the output."""

    def inputs(d: Draw) -> list[Tensor]:
        channels = (group or 1) * d.pick(*(n // (group or 1) for n in (8, 32, 128 if group else 64)))
        side = (
            7
            if d.case.layout == "narrow"
            else d.pick(*{1: (32, 512, 4096), 2: (8, 28, 56), 3: (4, 8, 14)}[rank])
        )
        into, out = (end or channels for end in ends)
        x = d.normal(d.pick(1, 2, 4), into, *[side] * rank)
        return [x.movedim(1, -1) if last else x, d.normal(out, group or into, *[taps] * rank), d.normal(out)]

    def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x = x.movedim(-1, 1) if last else x
        function = (F.conv1d, F.conv2d, F.conv3d)[rank - 1]
        y: Tensor = function(
            x, weight, bias, groups=x.size(1) // weight.size(1), **{"padding": taps // 2} | options
        )
        return y.movedim(1, -1) if last else y

    return pure(inputs, convolve)


def upsampled(d: Draw) -> list[Tensor]:
    channels, side = d.pick(8, 32, 64), d.pick(4, 14, 28)
    x = d.normal(d.pick(1, 2, 4), channels, side, side)
    return [x, d.normal(channels, channels, 4, 4), d.normal(channels)]


def affine(inputs: Inputs, count: int) -> Inputs:
    """Adds weights for the first input's second axis."""
    return lambda d: (given := inputs(d)) + [d.normal(given[0].size(1)) for _ in range(count)]


def classes(d: Draw) -> list[Tensor]:
    return [d.normal(), d.integers(d.columns, d.rows)]


def pair(d: Draw) -> list[Tensor]:
    return [d.normal(), d.normal()]


def attention(queries: int = 0, masked: bool = False) -> Inputs:
    def inputs(d: Draw) -> list[Tensor]:
        batch, heads = d.pick(1, 2, 2), 4 * d.pick(1, 1, 2)
        length, width = (
            d.pick(8, 128, 4096 if queries else 512),
            8 if d.case.layout == "narrow" else d.pick(16, 64, 64),
        )
        operands = [d.normal(batch, heads, n, width) for n in (queries or length, length, length)]
        return operands + ([d.mask(batch, 1, length, length) | torch.eye(length).bool()] if masked else [])

    return inputs


def rotary(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Its sines and cosines are computed once, where Kiln's side computes them in every call."""
    half = x.size(3) // 2
    angles = torch.outer(torch.arange(x.size(2)), 1e4 ** (-torch.arange(half) / half))
    cos, sin = angles.cos().repeat(1, 2).to(x), torch.cat([-angles.sin(), angles.sin()], 1).to(x)
    return lambda x: torch.addcmul(x * cos, x.roll(half, -1), sin)


def self_attention(x: Tensor) -> nn.Module:
    def forward(project: nn.Module, out: nn.Module, x: Tensor) -> Tensor:
        q, k, v = project(x).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        y: Tensor = out(attend(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return y

    return Pass(forward, nn.Linear(x.size(2), 3 * x.size(2)), nn.Linear(x.size(2), x.size(2)))


def transformer(x: Tensor) -> nn.Module:
    width, mask = x.size(2), nn.Transformer.generate_square_subsequent_mask(x.size(1), dtype=x.dtype)
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
    return Pass(lambda layer, x: layer(x, mask, is_causal=True), layer)


def gated_mlp(x: Tensor) -> nn.Module:
    width = x.size(1)
    parts = nn.Linear(width, 4 * width, False), nn.Linear(2 * width, width, False)
    return Pass(lambda into, out, x: out((h := into(x).chunk(2, 1))[0] * F.silu(h[1])), *parts)


def head_loss(x: Tensor) -> nn.Module:
    head = nn.Linear(x.size(1), 4 * x.size(1), False)
    return Pass(lambda head, x, targets: F.cross_entropy(head(x), targets), head)


def lora(x: Tensor) -> nn.Module:
    width = x.size(1)
    parts = nn.Linear(width, width), nn.Linear(width, 8, False), nn.Linear(8, width, False)
    return Pass(lambda base, down, up, x: base(x) + up(down(x)), *parts)


def recurrent(kind: type[nn.LSTM | nn.GRU], batch: tuple[int, ...]) -> Row:
    return module(
        lambda d: [d.normal(d.pick(4, 32, 64), d.pick(*batch), d.pick(16, 128, 256))],
        lambda x: Pass(lambda layer, x: layer(x)[0], kind(x.size(2), x.size(2))),
    )


def scan(a: Tensor, b: Tensor) -> Tensor:
    apply: Callable[..., Tensor] = torch_recurrent.Scan.apply
    return apply(a, b, TUNING.chunk)


def min_gru(x: Tensor) -> nn.Module:
    def forward(into: nn.Module, out: nn.Module, x: Tensor) -> Tensor:
        candidate, z = into(x).chunk(2, 2)
        y: Tensor = out(scan((-z).sigmoid(), z.sigmoid() * candidate))
        return y

    return Pass(forward, nn.Linear(x.size(2), 2 * x.size(2)), nn.Linear(x.size(2), x.size(2), False))


def filtered(d: Draw) -> list[Tensor]:
    (x,) = tokens(d)
    return [x, d.normal(x.size(2), 4), d.normal(x.size(2))]


def ssd_inputs(d: Draw) -> list[Tensor]:
    lead, heads, width = (d.pick(1, 2, 2), d.pick(8, 128, 512)), d.pick(2, 4, 8), d.pick(8, 64, 64)
    x, keys = d.normal(*lead, heads, width), [d.normal(*lead, 1, width) for _ in range(2)]
    return [x, 0.1 * d.positive(*lead, heads), -0.1 * d.positive(*lead, heads), *keys, d.normal(heads)]


def selective_inputs(d: Draw) -> list[Tensor]:
    (x,) = tokens(d)
    keys = [d.normal(*x.shape[:2], 16) for _ in range(2)]
    return [x, 0.1 * d.positive(*x.shape), -d.positive(x.size(2), 16), *keys]


def selective_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    x, dt, B, C = (t.transpose(0, 1).contiguous() for t in (x, dt, B, C))
    y: Tensor = torch_recurrent.selective_scan(dt, dt * x, A.T.contiguous(), B, C, 16)[0]
    return y.transpose(0, 1)


def block(weights: Callable[[int], torch_mamba.Weights], forward: Callable[..., Tensor]) -> Row:
    def build(x: Tensor) -> nn.Module:
        named = weights(x.size(2))
        return Pass(lambda *given: forward(dict(zip(named, given, strict=False)), given[-1]), *named.values())

    return module(tokens, build)


def optimiser(create: Callable[[list[Tensor]], torch.optim.Optimizer], largest: int = 512) -> Row:
    """A step from the inputs as gradients. Unlike Kiln's, it neither finds nor checks their norm."""

    def build(*grads: Tensor) -> Callable[..., Tensor]:
        weights, norm = [torch.randn(g.shape, dtype=g.dtype) for g in grads], torch.zeros(())
        optimizer = create(weights)

        def step(*grads: Tensor) -> Tensor:
            for weight, grad in zip(weights, grads, strict=True):
                weight.grad = grad.contiguous()
            optimizer.step()
            return norm

        return step

    def inputs(d: Draw) -> list[Tensor]:
        return [
            d.normal(d.pick(4, largest // 8, largest), d.pick(16, largest // 4, largest)) for _ in range(8)
        ]

    return Row(inputs, build, ("f32", "f64"), trains=False, same_values=False)


SIDE, HEAD, FEW, LONG = (8, 128, 768), (8, 64, 128), (4, 4, 4), (64, 512, 2048)

FAMILIES: dict[str, dict[str, Row]] = {
    "products": {
        "MatMul/transposed": pure(weighted(SIDE, SIDE), lambda x, y: x @ y.T),
        "MatMul/batched": pure(matrices(HEAD, HEAD, HEAD, batch=(2, 16, 64)), torch.matmul),
        "MatMul/small": pure(matrices(FEW, FEW, FEW, batch=(8, 1024, 32768)), torch.matmul),
        "MatMul/row": pure(matrices((1, 1, 1), LONG, LONG), torch.matmul),
        "MatMul/rows": pure(weighted((2, 8, 16), LONG), lambda x, y: x @ y.T),
        "MatMul/columns": pure(matrices(LONG, LONG, FEW), torch.matmul),
        "MatMul/shallow": pure(matrices(LONG, FEW, LONG), torch.matmul),
        "MatMul/deep": pure(matrices((4, 16, 32), (256, 4096, 65536), (4, 16, 32)), torch.matmul),
        "MatMul/dot": pure(lambda d: [d.normal(d.rows * d.columns) for _ in range(2)], torch.matmul),
    },
    "linear": {
        "Linear": module(features, lambda x: nn.Linear(x.size(1), x.size(1))),
        "Linear/loss": module(lambda d: [x := features(d)[0], d.integers(4 * x.size(1), len(x))], head_loss),
        "LoRA": module(features, lora),
        "GatedMLP": module(features, gated_mlp),
        "Embedding": pure(lambda d: [d.normal(), d.integers(d.rows, d.rows)], lambda w, i: F.embedding(i, w)),
        "PReLU": module(images, lambda x: nn.PReLU(x.size(1))),
    },
    "dropout": {
        "Dropout": pure(lambda d: [d.normal()], partial(F.dropout, p=0.1), False),
        "ChannelDropout": pure(images, partial(F.dropout2d, p=0.1), False),
        "DropPath": pure(images, lambda x: x * x.new_empty(len(x), 1, 1, 1).bernoulli_(0.9).div_(0.9), False),
    },
    "convolution": {
        "Conv": convolution(),
        "Conv/last": convolution(last=True),
        "Conv/strided": convolution(stride=2),
        "Conv/dilated": convolution(padding=2, dilation=2),
        "Conv/pointwise": convolution(1),
        "Conv/stem": convolution(7, ends=(3, 0), stride=2),
        "Conv/head": convolution(ends=(0, 3)),
        "Conv/depthwise": convolution(group=1),
        "Conv/groups": convolution(group=4),
        "Conv/groups-last": convolution(group=4, last=True),
        "Conv/line": convolution(rank=1),
        "Conv/volume": convolution(rank=3),
        "ConvTranspose": pure(upsampled, partial(F.conv_transpose2d, stride=2, padding=1)),
    },
    "pooling": {
        "MaxPool": pure(images, lambda x: F.max_pool2d(x, 3, 2, 1)),
        "MaxPool/tiled": pure(images, lambda x: F.max_pool2d(x, 2)),
        "MaxPool/line": pure(tokens, lambda x: F.max_pool1d(x, 2)),
        "MaxPoolWithIndices": pure(images, lambda x: F.max_pool2d_with_indices(x, [3], [2], [1])[0]),
        "AvgPool": pure(images, lambda x: F.avg_pool2d(x, 3, 2, 1)),
        "AdaptiveAvgPool": pure(images, lambda x: F.adaptive_avg_pool2d(x, 5)),
        "AdaptiveAvgPool/1": pure(images, lambda x: F.adaptive_avg_pool2d(x, 1)),
        "AdaptiveMaxPool": pure(images, lambda x: F.adaptive_max_pool2d(x, 5)),
    },
    "resizing": {
        "Interpolate/nearest": pure(images, partial(F.interpolate, scale_factor=2)),
        "Interpolate/linear": pure(images, partial(F.interpolate, scale_factor=2, mode="bilinear")),
        "Interpolate/cubic": pure(images, partial(F.interpolate, scale_factor=2, mode="bicubic")),
        "Interpolate/antialias": Row(
            images, lambda _: partial(F.interpolate, size=5, mode="bilinear", antialias=True), ("f32", "f64")
        ),
    },
    "norms": {
        # In 16 bits, PyTorch's gradient of the weight is far off when there are many rows.
        "LayerNorm": pure(
            affine(lambda d: [d.normal()], 2), lambda x, w, b: F.layer_norm(x, w.shape, w, b), False
        ),
        "RMSNorm": pure(affine(lambda d: [d.normal()], 1), torch_mamba.rms_norm),
        "RMSNorm/gated": pure(affine(pair, 1), lambda x, z, w: torch_mamba.rms_norm(x * F.silu(z), w)),
        "GroupNorm": pure(affine(images, 2), lambda x, w, b: F.group_norm(x, 4, w, b)),
        "BatchNorm": module(images, lambda x: nn.BatchNorm2d(x.size(1))),
        "BatchNorm/rows": module(lambda d: [d.normal()], lambda x: nn.BatchNorm1d(x.size(1))),
        "InstanceNorm": pure(images, F.instance_norm),
    },
    "losses": {
        "CrossEntropyLoss": pure(classes, F.cross_entropy),
        "CrossEntropyLoss/smoothed": pure(classes, partial(F.cross_entropy, label_smoothing=0.1)),
        "MSELoss": pure(pair, F.mse_loss),
        "L1Loss": pure(pair, F.l1_loss),
        "HuberLoss": pure(pair, F.huber_loss),
        "BCELoss": pure(lambda d: [d.fraction().abs() + 0.05 for _ in range(2)], F.binary_cross_entropy),
        "BCEWithLogitsLoss": pure(
            lambda d: [d.normal(), d.fraction().abs()], F.binary_cross_entropy_with_logits
        ),
        "KLDivLoss": pure(lambda d: [-d.positive(), d.positive()], partial(F.kl_div, reduction="batchmean")),
    },
    "attention": {
        "Attention": pure(attention(), attend),
        "Attention/causal": pure(attention(), partial(attend, is_causal=True)),
        "Attention/masked": pure(attention(masked=True), attend),
        "Attention/step": pure(attention(queries=1), attend),
        "Rotary": Row(lambda d: [d.normal(2, d.pick(1, 4, 16), d.pick(8, 128, 512), 64)], rotary),
        "MultiHeadAttention": module(tokens, self_attention),
        "TransformerBlock": module(tokens, transformer),
    },
    "recurrent": {
        "LSTM": recurrent(nn.LSTM, (2, 8, 32)),
        "LSTM/single": recurrent(nn.LSTM, (1, 1, 1)),
        "GRU": recurrent(nn.GRU, (2, 8, 32)),
    },
    "state-space": {
        "Scan": pure(lambda d: [d.fraction(*tokens(d)[0].shape), *tokens(d)], scan),
        "CausalConv": pure(filtered, lambda x, w, b: torch_mamba.causal_conv(x, w[:, None], b, False)),
        "LinearCausalConv": pure(
            filtered, lambda x, w, b: F.conv1d(x.mT, w[:, None], b, padding=3, groups=len(w))[..., :-3].mT
        ),
        "SSD": pure(ssd_inputs, partial(torch_mamba.ssd, chunk=TUNING.chunk)),
        "SelectiveScan": pure(selective_inputs, selective_scan),
        "MinGRU": module(tokens, min_gru),
        "Mamba1": block(
            partial(torch_recurrent.mamba1_weights, state=16), partial(torch_recurrent.mamba1, tuning=TUNING)
        ),
        "Mamba2": block(
            partial(torch_mamba.block_weights, state=128), partial(torch_mamba.block, tuning=TUNING)
        ),
        "Mamba3": block(
            partial(torch_mamba3.block_weights, state=128, rank=1),
            partial(torch_mamba3.block, chunk=TUNING.chunk),
        ),
    },
    "optimisers": {
        "SGD": optimiser(partial(torch.optim.SGD, momentum=0.9, fused=True)),
        "Adam": optimiser(partial(torch.optim.Adam, fused=True)),
        "AdamW": optimiser(partial(torch.optim.AdamW, fused=True)),
        "RMSprop": optimiser(partial(torch.optim.RMSprop, foreach=True)),
        "Muon": optimiser(partial(torch.optim.Muon, adjust_lr_fn="match_rms_adamw"), largest=128),
    },
}
