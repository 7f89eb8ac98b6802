"""Mamba-3 in plain PyTorch, as one chunked scan, written to be as fast on a CPU as PyTorch allows.

Axes: b batch, h head, c chunk, l token in a chunk, r MIMO rank, p head width, n state size, s angle.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_mamba import Weights, rms_norm, widened

RANKS = {"mamba3": 1, "mamba3-mimo": 4}


def turned(pairs: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Complex numbers are the faster way op by op, but torch.compile does not fuse them."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.view_as_complex(pairs) * torch.complex(cos, sin))
    a, b = pairs.unbind(-1)
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1)


def head_keys(raw_btrn: Tensor, bias_hrn: Tensor, cos_bht1s: Tensor, sin_bht1s: Tensor) -> Tensor:
    """B or C [b,h,t,r,n] of each head, with its first pairs turned."""
    if bias_hrn.shape[1] > 1:  # MIMO pairs the two halves, but the state's coordinates may take any order
        raw_btrn, bias_hrn = (torch.stack(t.chunk(2, -1), -1).flatten(-2) for t in (raw_btrn, bias_hrn))
    count = 2 * cos_bht1s.shape[-1]
    moving, still = (
        raw_btrn[:, None, ..., at] + bias_hrn[:, None, :, at] for at in (slice(count), slice(count, None))
    )
    pairs = turned(widened(moving).unflatten(-1, (-1, 2)), cos_bht1s, sin_bht1s)
    return torch.cat([pairs.flatten(-2).to(still.dtype), still], -1)


def scan(
    v: Tensor, k: Tensor, q: Tensor, log_decay: Tensor, weight: Tensor, own: Tensor, chunk: int
) -> Tensor:
    """v [b,h,t,r,p], k and q [b,h,t,r,n]. A token has `weight` [b,h,t] in the state, and `own` in its y."""
    length, rank = v.shape[2:4]
    tokens = max(chunk // rank, 1)

    def chunks(t: Tensor) -> Tensor:
        if spare := -length % tokens:
            t = F.pad(t, (0, 0) * (t.dim() - 3) + (0, spare))
        return torch.unflatten(t, 2, (-1, tokens))

    def rows(t_bhcl: Tensor) -> Tensor:
        return t_bhcl.to(v.dtype).repeat_interleave(rank, -1)[..., None]

    v, k, q = (chunks(t).flatten(3, 4) for t in (v, k, q))
    sums, weight = chunks(log_decay).cumsum(-1), chunks(weight)
    decay_bhcll = (sums[..., :, None] - sums[..., None, :]).clamp(max=0).exp()
    mixing_bhcll = (decay_bhcll * weight[..., None, :]).tril(-1) + chunks(own).diag_embed()
    scores = (q @ k.mT).view(*sums.shape, rank, tokens, rank) * mixing_bhcll.to(v.dtype)[..., None, :, None]
    within = scores.view(*v.shape[:4], -1) @ v

    added_bhcnp = k.mT @ (v * rows((sums[..., -1:] - sums).exp() * weight))
    kept_bhc11 = sums[..., -1:, None].exp().to(v.dtype)
    states = [torch.zeros_like(added_bhcnp[:, :, 0])]
    for added, kept in zip(added_bhcnp.unbind(2)[:-1], kept_bhc11.unbind(2), strict=False):
        states.append(torch.addcmul(added, kept, states[-1]))
    y = torch.addcmul(within, q @ torch.stack(states, 2), rows(sums.exp()))
    return y.view(*y.shape[:2], -1, rank, y.shape[-1])[:, :, :length]


def block(w: Weights, u: Tensor, chunk: int, softplus: bool = False) -> Tensor:
    """A one-group block from a zero state, with the official names and default options.

    With softplus, decay rates are made positive as mamba_ssm 2.3.2 does it.
    """
    (heads, rank, state), inner, mimo = w["B_bias"].shape, w["out_proj.weight"].shape[1], "mimo_x" in w
    widths = [inner, inner, rank * state, rank * state, heads, heads, heads, state // 4]
    z, x, B, C, dt, a, mix, theta = torch.split(F.linear(u, w["in_proj.weight"]), widths, -1)
    dt, a, mix = F.softplus(widened(dt) + w["dt_bias"]).mT, widened(a).mT, widened(mix).sigmoid().mT
    rate = (F.softplus(a) if softplus else torch.where(a >= 0, 1 + a, 1 / (1 + a.abs()))).clamp(min=1e-4)
    angle = (math.pi * widened(theta).tanh()[:, None] * dt[..., None]).cumsum(2)[:, :, :, None]
    turn = angle.cos(), angle.sin()
    k, q = (
        head_keys(rms_norm(raw.unflatten(-1, (rank, -1)), w[name + "_norm.weight"]), w[name + "_bias"], *turn)
        for name, raw in (("B", B), ("C", C))
    )
    v, z = (t.unflatten(-1, (heads, 1, -1)).transpose(1, 2) for t in (x, z))
    if mimo:
        v, z = v.contiguous() * w["mimo_x"][:, None], z.contiguous() * w["mimo_z"][:, None]
    v, own = v.contiguous(), mix * dt
    y = scan(v, k, q, -dt * rate, own + F.pad((dt - own)[..., 1:], (0, 1)), own, chunk)
    y = F.silu(z) * torch.addcmul(y, v, w["D"][:, None, None, None])
    y = (y * w["mimo_o"][:, None]).sum(3) if mimo else y[:, :, :, 0]
    return F.linear(y.transpose(1, 2).flatten(2), w["out_proj.weight"])


def block_weights(d_model: int, state: int, rank: int, head_width: int = 64) -> Weights:
    """Random weights on the scale of the official initialisation."""
    inner = 2 * d_model
    heads = inner // head_width
    projected = 2 * inner + 2 * rank * state + 3 * heads + state // 4
    weights = {
        "in_proj.weight": torch.empty(projected, d_model).uniform_(-(d_model**-0.5), d_model**-0.5),
        "out_proj.weight": torch.empty(d_model, inner).uniform_(-(inner**-0.5), inner**-0.5),
        "dt_bias": torch.empty(heads).uniform_(-6.9, -2.25),
        "D": torch.ones(heads),
    }
    for name in "BC":
        weights |= {name + "_norm.weight": torch.ones(state), name + "_bias": torch.ones(heads, rank, state)}
    if rank > 1:
        weights |= {"mimo_" + name: torch.ones(heads, rank, head_width) / rank for name in "xzo"}
    return weights


def case_of(
    case: str, shape: tuple[int, ...], normal: Callable[..., Tensor], chunk: int
) -> tuple[Callable[..., Tensor], list[Tensor]]:
    """A function, and random values for its input and weights. A chunk counts rows: tokens times rank."""
    u, weights = normal(*shape[:3]), block_weights(shape[2], shape[3], RANKS[case])

    def forward(u: Tensor, *values: Tensor) -> Tensor:
        return block(dict(zip(weights, values, strict=True)), u, chunk)

    return forward, [u, *(t.to(u) for t in weights.values())]
