"""The cases of `kiln bench` on an NVIDIA GPU: PyTorch, and the official Triton kernels of mamba_ssm."""

from collections.abc import Callable, Iterator
from functools import partial

import mamba_ssm
import torch
import torch_attention
import torch_conv
import torch_mamba
import torch_mamba3
import torch_norms
import torch_recurrent
import torch_training
from mamba_ssm.modules import mamba2, mamba3
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined
from peers import DTYPES, Forward, Peer, Shape, fastest, maybe_compile, torch_name
from torch import Tensor

VERSIONS = (
    f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, mamba_ssm {mamba_ssm.__version__} "
    f"{'with' if mamba2.causal_conv1d_fn else 'without'} causal-conv1d"
)
MAMBA3_ROWS = 64  # the chunk that the official kernels are tuned for


def gpu_case(case: str, shape: Shape, dtype: torch.dtype, chunk: int) -> tuple[Forward, list[Tensor]]:
    """A function, and random values for all its inputs and weights."""
    normal = partial(torch.randn, dtype=dtype, device="cuda")
    uniform = partial(torch.rand, device="cuda")
    match case, shape:
        case "matmul", (m, k, n):
            return torch.matmul, [normal(m, k), normal(k, n)]
        case _ if case in torch_attention.CASES:
            return torch_attention.case_of(case, shape, normal)
        case _ if case in torch_training.CASES:
            return torch_training.case_of(case, shape, normal)
        case "lstm" | "gru", _:
            return torch_recurrent.case_of(case, shape, normal, torch_mamba.Tuning())
        case "scan", _:
            from fla.ops.hgrn import chunk_hgrn  # flash-linear-attention, which only this case needs

            return (lambda log_a, b: chunk_hgrn(b, log_a)[0]), [uniform(shape).log().to(dtype), normal(shape)]
        case "rmsnorm", (rows, width):
            return torch_mamba.rms_norm, [normal(rows, width), normal(width)]
        case _ if case in torch_norms.CASES:
            return torch_norms.case_of(case, shape, normal)
        case "ssd", (batch, length, heads, width, state, *more):
            groups, packed = with_defaults(more, 1, 0)
            x, dt = normal(batch, length, heads, width), 0.1 * uniform(batch, length, heads)
            B, C = normal(batch, length, groups, state), normal(batch, length, groups, state)
            segments = packed_segments(batch, length, packed)

            def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
                y: Tensor = mamba_chunk_scan_combined(x, dt, A, B, C, chunk, D=D, seq_idx=segments)
                return y

            return scan, [x, dt, -1 - 9 * uniform(heads), B, C, uniform(heads)]
        case "mamba1", (batch, length, d_model, state):
            from mamba_ssm.modules.mamba_simple import Mamba  # which needs the compiled selective scan

            first = Mamba(d_model, state, device="cuda", dtype=dtype)
            return (lambda u, *_: first(u)), [normal(batch, length, d_model), *first.parameters()]
        case "mamba3-mimo", _ if mamba3.mamba3_mimo_combined is None:  # its kernels need TileLang
            return torch_mamba3.case_of(case, shape, normal, MAMBA3_ROWS)
        case "mamba3" | "mamba3-mimo", (batch, length, d_model, state):
            rank = torch_mamba3.RANKS[case]
            options = dict(is_mimo=rank > 1, mimo_rank=rank, chunk_size=MAMBA3_ROWS // rank)
            # Given the dtype here, it keeps in f32 the parameters that its kernels want so.
            module = mamba3.Mamba3(d_model, state, **options, device="cuda", dtype=dtype)
            return (lambda u, *_: module(u)), [normal(batch, length, d_model), *module.parameters()]
        case "mamba2", (batch, length, d_model, state, *more):
            width, groups, packed = with_defaults(more, 64, 1, 0)
            fused = mamba2.causal_conv1d_fn is not None
            block = mamba2.Mamba2(
                d_model, state, headdim=width, ngroups=groups, chunk_size=chunk, use_mem_eff_path=fused
            ).to("cuda", dtype)
            mix = partial(block, seq_idx=packed_segments(batch, length, packed))
            return (lambda u, *_: mix(u)), [normal(batch, length, d_model), *block.parameters()]
        case "decode", (batch,):
            return decoder(batch, dtype), [torch.randint(50277, (batch, 1), device="cuda")]
    raise ValueError(f"no peer runs {case} with shape {shape}")


def with_defaults(given: list[int], *defaults: int) -> list[int]:
    return [*given, *defaults[len(given) :]]


def packed_segments(batch: int, length: int, mean_length: int) -> Tensor | None:
    """The number of each token's sequence within its row, if sequences are packed."""
    if not mean_length:
        return None
    return (torch.rand(batch, length, device="cuda") < 1 / mean_length).cumsum(1).int()


def decoder(batch: int, dtype: torch.dtype) -> Forward:
    """One step of the official Mamba-2 130M, with random weights."""
    from mamba_ssm.models.mixer_seq_simple import MambaConfig, MambaLMHeadModel  # which import transformers
    from mamba_ssm.utils.generation import InferenceParams

    config = MambaConfig(768, n_layer=24, ssm_cfg={"layer": "Mamba2"}, pad_vocab_size_multiple=16)
    model = MambaLMHeadModel(config, device="cuda", dtype=dtype)
    states = model.allocate_inference_cache(batch, 2)
    position = InferenceParams(2, batch, seqlen_offset=1, key_value_memory_dict=states)
    return lambda tokens: model(tokens, inference_params=position, num_last_tokens=1).logits


def launcher(
    case: str, shape: Shape, mode: str, dtype: str, chunk: int = 0, compiled: bool = False
) -> Callable[[], object]:
    if case == "adamw":
        return torch_training.adamw(shape, getattr(torch, DTYPES[dtype]), "cuda")
    forward, inputs = gpu_case(case, shape, getattr(torch, DTYPES[dtype]), chunk)
    forward = maybe_compile(forward, compiled)

    def infer() -> Tensor:
        with torch.no_grad():
            return forward(*inputs)

    if mode == "forward":
        return infer
    seed = torch.randn_like(infer())
    inputs = [t.requires_grad_() for t in inputs]
    return lambda: torch.autograd.grad(forward(*inputs), inputs, seed)


def captured(launch: Callable[[], object]) -> Callable[[], object]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        launch()  # tuning and allocation must not be captured
    with torch.cuda.graph(graph, stream=stream):
        launch()
    return graph.replay


def synchronised(name: str, launch: Callable[[], object]) -> Peer:
    def run() -> None:
        launch()
        torch.cuda.synchronize()

    return Peer(name, run)


def launchers(
    case: str, shape: Shape, mode: str, dtype: str, chunks: Shape, compilers: list[bool]
) -> dict[str, Callable[[], object]]:
    """Each way to run the case, by name."""
    launch = partial(launcher, case, shape, mode, dtype)
    if case in ("ssd", "mamba2"):
        return {f"mamba_ssm (chunk {chunk})": launch(chunk) for chunk in chunks}
    if case in ("mamba1", "mamba3", "decode") or (case == "mamba3-mimo" and mamba3.mamba3_mimo_combined):
        return {"mamba_ssm": launch()}
    if case == "scan":
        return {"flash-linear-attention": launch()}
    if case in torch_conv.CASES:
        convolve = partial(torch_conv.launcher, case, shape, mode, getattr(torch, DTYPES[dtype]), "cuda")
        return {f"PyTorch ({layout})": convolve(layout, False) for layout in torch_conv.LAYOUTS}
    if case in ("adamw", "lstm", "gru"):  # each is one routine, which torch.compile would take apart
        compilers = [False]
    return {torch_name(compiled, None): launch(compiled=compiled) for compiled in compilers}


def for_case(
    case: str, shape: Shape, mode: str, dtype: str, chunks: Shape, compilers: list[bool]
) -> Iterator[Peer]:
    """The fastest way to run the case kernel by kernel, and the fastest as a CUDA graph."""
    ways = launchers(case, shape, mode, dtype, chunks, compilers).items()
    yield fastest([synchronised(name, launch) for name, launch in ways])
    yield fastest([synchronised(f"{name} as a graph", captured(launch)) for name, launch in ways])
