"""The cases of `kiln bench`, and the training run of `kiln train`, in PyTorch and JAX."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from pathlib import Path

import jax
import torch
import torch_attention
import torch_conv
import torch_mamba
import torch_mamba3
import torch_norms
import torch_recurrent
import torch_training
from exported_run import ExportedRun
from torch import Tensor
from torch_mamba import Tuning

Shape = tuple[int, ...]
Forward = Callable[..., Tensor]

BLAS = torch.__config__.show().partition("BLAS_INFO=")[2].partition(",")[0]
VERSIONS = f"PyTorch {torch.__version__} (BLAS: {BLAS}), JAX {jax.__version__}"
DTYPES = {"f32": "float32", "f64": "float64", "bf16": "bfloat16", "f16": "float16"}


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable[[], object]


def median_ms(run: Callable[[], object], seconds: float) -> float:
    """Times `run` as `kiln bench` does: two warm-up calls, then at least five for at least `seconds`."""
    run()
    run()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def fastest(candidates: list[Peer]) -> Peer:
    return min(candidates, key=lambda peer: median_ms(peer.run, 0.3)) if candidates[1:] else candidates[0]


def tunings(case: str, chunks: Shape, compiled: bool) -> list[Tuning]:
    if case == "mamba1":
        chunks = tuple(chunk // 4 for chunk in chunks)  # it holds the state of every token of one
    if case in ("ssd", "scan", *torch_mamba3.RANKS):
        return [Tuning(chunk) for chunk in chunks]
    return [Tuning(chunk, shifted) for chunk in chunks for shifted in ([True] if compiled else [False, True])]


def torch_name(compiled: bool, tuning: Tuning | None) -> str:
    return ("torch.compile" if compiled else "PyTorch eager") + (f" ({tuning})" if tuning else "")


def maybe_compile(forward: Forward, compiled: bool) -> Forward:
    if not compiled:
        return forward
    # Every shape and tuning specialises the same few functions, which counts against this limit.
    torch._dynamo.config.recompile_limit = 256
    return torch.compile(forward, fullgraph=True, dynamic=False)


def torch_case(case: str, shape: Shape, dtype: torch.dtype, tuning: Tuning) -> tuple[Forward, list[Tensor]]:
    """A function, and random values for all its inputs and weights."""
    normal = partial(torch.randn, dtype=dtype)
    match case, shape:
        case "matmul", (m, k, n):
            return (lambda a, b: a @ b), [normal(m, k), normal(k, n)]
        case _ if case in torch_attention.CASES:
            return torch_attention.case_of(case, shape, normal)
        case _ if case in torch_training.CASES:
            return torch_training.case_of(case, shape, normal)
        case _ if case in torch_recurrent.CASES:
            return torch_recurrent.case_of(case, shape, normal, tuning)
        case "rmsnorm", (rows, width):
            return torch_mamba.rms_norm, [normal(rows, width), normal(width)]
        case _ if case in torch_norms.CASES:
            return torch_norms.case_of(case, shape, normal)
        case "ssd", (batch, length, heads, width, state):
            dt, log_decay = 0.1 * torch.rand(batch, length, heads), -0.5 * torch.rand(batch, length, heads)
            B, C = normal(batch, length, 1, state), normal(batch, length, 1, state)
            inputs = [normal(batch, length, heads, width), dt, log_decay, B, C, normal(heads)]
            return (lambda x, dt, a, B, C, D: torch_mamba.ssd(x, dt, a, B, C, D, tuning.chunk)), inputs
        case _ if case in torch_mamba3.RANKS:
            return torch_mamba3.case_of(case, shape, normal, tuning.chunk)
        case "mamba2", (batch, length, d_model, state):
            weights = torch_mamba.block_weights(d_model, state)
            names = list(weights)

            def forward(u: Tensor, *values: Tensor) -> Tensor:
                return torch_mamba.block(dict(zip(names, values, strict=True)), u, tuning)

            return forward, [normal(batch, length, d_model), *(w.to(dtype) for w in weights.values())]
    raise ValueError(f"no peer runs {case} with shape {shape}")


def torch_peer(case: str, shape: Shape, mode: str, dtype: str, compiled: bool, tuning: Tuning | None) -> Peer:
    plain, inputs = torch_case(case, shape, getattr(torch, DTYPES[dtype]), tuning or Tuning())
    forward, name = maybe_compile(plain, compiled), torch_name(compiled, tuning)
    if mode == "forward":
        return Peer(name, torch.no_grad()(lambda: forward(*inputs)))
    seed = torch.randn_like(plain(*inputs))
    inputs = [t.requires_grad_() for t in inputs]
    return Peer(name, lambda: torch.autograd.grad(forward(*inputs), inputs, seed))


def jax_peer(
    name: str,
    forward: Callable[[jax.Array, jax.Array], jax.Array],
    shapes: list[Shape],
    mode: str,
    dtype: str,
) -> Peer:
    """A function of two arrays, for which `shapes` has theirs and its result's."""
    jax.config.update("jax_enable_x64", dtype == "f64")
    a, b, seed = (jax.random.uniform(jax.random.key(0), shape, DTYPES[dtype]) for shape in shapes)

    @jax.jit
    def run(a: jax.Array, b: jax.Array, seed: jax.Array) -> object:
        y, pull_back = jax.vjp(forward, a, b)
        return y if mode == "forward" else (y, pull_back(seed))

    return Peer(name, lambda: jax.block_until_ready(run(a, b, seed)))


def jax_scan(a: jax.Array, b: jax.Array) -> jax.Array:
    def step(h: jax.Array, token: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        h = token[0] * h + token[1]
        return h, h

    return jax.lax.scan(step, jax.numpy.zeros_like(b[:, 0]), (a.swapaxes(0, 1), b.swapaxes(0, 1)))[
        1
    ].swapaxes(0, 1)


def for_case(
    case: str, shape: Shape, mode: str, dtype: str, chunks: Shape, compilers: list[bool]
) -> Iterator[Peer]:
    """Each framework that runs the case, with its fastest tuning."""
    if case == "adamw":
        yield Peer("PyTorch fused", torch_training.adamw(shape, getattr(torch, DTYPES[dtype]), "cpu"))
        return
    if case in torch_conv.CASES:
        for compiled, layout in product(compilers, torch_conv.LAYOUTS):
            run = torch_conv.launcher(
                case, shape, mode, getattr(torch, DTYPES[dtype]), "cpu", layout, compiled
            )
            yield Peer(f"{torch_name(compiled, None)} ({layout})", run)
        return
    for compiled in compilers:
        if compiled and case in ("scan", "lstm", "gru"):
            continue  # torch.compile would unroll every step
        chunked = case in ("scan", "ssd", "mamba1", "mamba2", *torch_mamba3.RANKS)
        choices = tunings(case, chunks, compiled) if chunked else [None]
        yield fastest([torch_peer(case, shape, mode, dtype, compiled, tuning) for tuning in choices])
    if case == "matmul":
        m, k, n = shape
        yield jax_peer("JAX", jax.numpy.matmul, [(m, k), (k, n), (m, n)], mode, dtype)
    if case == "scan":
        yield jax_peer("JAX (lax.scan)", jax_scan, [shape] * 3, mode, dtype)


@dataclass(frozen=True)
class TrainingRun:
    tokens_per_second: float
    losses: list[float]
    working_bytes: int


class Trainer:
    """Repeats the run that `kiln train --export` described: the same weights, batches and optimiser."""

    def __init__(self, exported: Path, compiled: bool, tuning: Tuning) -> None:
        self.run = ExportedRun(exported)
        self.name = torch_name(compiled, tuning)
        self.loss = maybe_compile(
            lambda w, tokens: torch_mamba.language_model_loss(w, tokens, tuning), compiled
        )
        self.restart()

    def restart(self) -> None:
        self.weights = {name: t.clone().requires_grad_() for name, t in self.run.weights.items()}
        self.optimizer = self.run.optimizer(self.weights.values())

    def step(self, index: int = 0) -> float:
        self.run.set_rate(self.optimizer, index)
        return self.run.descend(self.optimizer, self.loss(self.weights, self.run.batches[index])).item()

    def working_bytes(self) -> int:
        """The allocator's peak during a warm step, beyond weights, gradients, optimiser state and data."""
        self.step()
        with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
            self.step()
        events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
        peak: int = max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))
        return peak - sum(t.nbytes for t in self.weights.values())

    def train(self) -> TrainingRun:
        """The whole run. Compilation has happened by now, and is not charged to PyTorch."""
        working_bytes = self.working_bytes()
        self.restart()
        start = time.perf_counter()
        losses = [self.step(index) for index in range(len(self.run.batches))]
        return TrainingRun(
            self.run.batches[..., 1:].numel() / (time.perf_counter() - start), losses, working_bytes
        )


def fastest_trainer(exported: Path, chunks: Shape, compiled: bool) -> Trainer:
    trainers = (Trainer(exported, compiled, tuning) for tuning in tunings("train", chunks, compiled))
    return min(trainers, key=lambda trainer: median_ms(trainer.step, 0.3))
