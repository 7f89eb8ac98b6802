"""Mamba-2 in plain PyTorch, written to be as fast on a CPU as PyTorch allows.

Axes: b batch, c chunk, l position in a chunk, g group, r head in a group, p head width, n state size.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Tuning:
    """Choices that change the speed and not the result."""

    chunk: int = 64
    shifted_conv: bool = False  # a sum of shifted products, which torch.compile fuses, instead of conv1d

    def __str__(self) -> str:
        return f"chunk {self.chunk}" + (", shifted conv" if self.shifted_conv else "")


def ssd(x: Tensor, dt: Tensor, log_decay: Tensor, B: Tensor, C: Tensor, D: Tensor, chunk: int) -> Tensor:
    """Chunked SSD from a zero state: x [b,t,h,p], dt and log_decay [b,t,h], B and C [b,t,g,n], D [h]."""
    batch, length, heads, width = x.shape
    groups = B.shape[2]

    def chunks(t: Tensor) -> Tensor:
        if spare := -length % chunk:
            t = F.pad(t, (0, 0) * (t.dim() - 2) + (0, spare))
        return t.reshape(batch, -1, chunk, groups, t[0, 0].numel() // groups).transpose(2, 3)

    # A group's heads share B and C, so side by side they make one wide product with the state.
    v_bcglrp = chunks(x * dt[..., None].to(x.dtype)).unflatten(-1, (-1, width))
    k_bcgln, q_bcgln = chunks(B), chunks(C)
    sums_bcglr = chunks(log_decay).cumsum(3)
    sums_bcgrl = sums_bcglr.transpose(3, 4).contiguous()

    decay_bcgrll = (sums_bcgrl[..., :, None] - sums_bcgrl[..., None, :]).clamp(max=0).exp().to(x.dtype)
    scores_bcgll = (q_bcgln @ k_bcgln.mT).tril()
    within_bcgrlp = (decay_bcgrll * scores_bcgll[:, :, :, None]) @ v_bcglrp.transpose(3, 4)

    to_end_bcglr = (sums_bcglr[:, :, :, -1:] - sums_bcglr).exp().to(x.dtype)
    added_bcgnrp = (k_bcgln.mT @ (v_bcglrp * to_end_bcglr[..., None]).flatten(-2)).unflatten(-1, (-1, width))
    kept_bcg1r1 = sums_bcglr[:, :, :, -1:, :, None].exp().to(x.dtype)
    states = [torch.zeros_like(added_bcgnrp[:, 0])]
    for added, kept in zip(added_bcgnrp.unbind(1)[:-1], kept_bcg1r1.unbind(1), strict=False):
        states.append(torch.addcmul(added, kept, states[-1]))
    carried_bcglrp = (q_bcgln @ torch.stack(states, 1).flatten(-2)).unflatten(-1, (-1, width))

    y_bcglrp = torch.addcmul(
        within_bcgrlp.transpose(3, 4), carried_bcglrp, sums_bcglr.exp().to(x.dtype)[..., None]
    )
    y = y_bcglrp.transpose(2, 3).reshape(batch, -1, heads, width)[:, :length]
    return torch.addcmul(y, x, D[:, None])


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor, shifted: bool) -> Tensor:
    length, taps = x.shape[1], weight.shape[-1]
    if not shifted:
        return F.silu(F.conv1d(x.mT, weight, bias, padding=taps - 1, groups=len(weight))[..., :length].mT)
    padded, y = F.pad(x, (0, 0, taps - 1, 0)), bias
    for tap, w in enumerate(weight[:, 0].T.contiguous()):
        y = torch.addcmul(y, padded[:, tap : tap + length], w)
    return F.silu(y)


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-5)


def block(w: Weights, u: Tensor, tuning: Tuning, at: str = "") -> Tensor:
    """A one-group Mamba-2 block whose tensors have the official names, after the prefix `at`."""
    inner, heads, channels = w[at + "out_proj.weight"].shape[1], len(w[at + "D"]), len(w[at + "conv1d.bias"])
    state = (channels - inner) // 2
    z, xBC, dt = torch.split(F.linear(u, w[at + "in_proj.weight"]), [inner, channels, heads], -1)
    xBC = causal_conv(xBC, w[at + "conv1d.weight"], w[at + "conv1d.bias"], tuning.shifted_conv)
    x, B, C = torch.split(xBC, [inner, state, state], -1)
    dt = F.softplus(widened(dt) + w[at + "dt_bias"])
    log_decay = -dt * w[at + "A_log"].exp()
    y = ssd(
        x.unflatten(-1, (heads, -1)), dt, log_decay, B[:, :, None], C[:, :, None], w[at + "D"], tuning.chunk
    )
    return F.linear(rms_norm(y.flatten(2) * F.silu(z), w[at + "norm.weight"]), w[at + "out_proj.weight"])


def block_weights(d_model: int, state: int, head_width: int = 64, taps: int = 4) -> Weights:
    """Random weights on the scale of the official initialisation."""
    inner = 2 * d_model
    heads, channels = inner // head_width, inner + 2 * state

    def uniform(fan_in: int, *shape: int) -> Tensor:
        return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)

    return {
        "in_proj.weight": uniform(d_model, inner + channels + heads, d_model),
        "conv1d.weight": uniform(taps, channels, 1, taps),
        "conv1d.bias": uniform(taps, channels),
        "dt_bias": torch.empty(heads).uniform_(-6.9, -2.25),
        "A_log": torch.empty(heads).uniform_(1, 16).log(),
        "D": torch.ones(heads),
        "norm.weight": torch.ones(inner),
        "out_proj.weight": uniform(inner, d_model, inner),
    }


def language_model_loss(w: Weights, tokens: Tensor, tuning: Tuning) -> Tensor:
    """The mean next-token loss of a model with a tied head on tokens [b, t+1]."""
    table = w["backbone.embedding.weight"]
    x = F.embedding(tokens[:, :-1], table)
    for layer in range(sum(name.endswith("A_log") for name in w)):
        at = f"backbone.layers.{layer}."
        x = x + block(w, rms_norm(x, w[at + "norm.weight"]), tuning, at + "mixer.")
    logits = F.linear(rms_norm(x, w["backbone.norm_f.weight"]), table)
    return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
