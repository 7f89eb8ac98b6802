"""Times Kiln and its peers alternately on this machine, and prints the ratios as Markdown tables.

    python bench/compare.py                              every standard case, then the training run
    python bench/compare.py ssd matmul:333,4096,77       some cases; a shape, and a dtype, may follow colons
    python bench/compare.py train --steps 100            the training run alone, shortened
    python bench/compare.py --device cuda --dtype bf16   the GPU's cases

A row has the forward pass, then training; the times of the slower peers go to stderr. It needs Go,
PyTorch, JAX and safetensors, and for a GPU mamba_ssm and flash-linear-attention. The first run spends
many minutes in torch.compile, whose results are kept in TORCHINDUCTOR_CACHE_DIR.
"""

import argparse
import importlib
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

# PyTorch reads this as it is imported; its own default does not survive a restart of the machine.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path.home() / ".cache/kiln/inductor"))

import peers
import torch_conv
import torch_setup
import torch_training
from harness import Kiln, commas, heading, integers, row

STANDARD_SHAPES: dict[str, dict[str, list[peers.Shape]]] = {
    "cpu": {
        "matmul": [(1024, 1024, 1024)],
        "rmsnorm": [(4096, 1024)],
        "attention": [(2, 1024, 12, 12, 64)],
        "attention-full": [(8, 197, 12, 12, 64)],
        "attention-step": [(1, 4096, 32, 8, 128)],
        "transformer": [(2, 512, 512, 8)],
        "transformer-step": [(1, 512)],
        "lstm": [(128, 32, 256, 256)],
        "gru": [(128, 32, 256, 256)],
        "scan": [(8, 1024, 512), (1, 65536, 64)],
        "mamba1": [(2, 256, 256, 16)],
        "layernorm": [(4096, 1024)],
        "batchnorm": [(32, 64, 56, 56)],
        "pool": [(32, 64, 56, 56, 10, 10)],
        "maxpool": [(8, 64, 112, 112, 3, 2)],
        "ssd": [(2, 1024, 24, 64, 128)],
        "mamba2": [(2, 256, 256, 64), (2, 1024, 768, 128)],
        **torch_training.SHAPES["cpu"],
        "mamba3": [(2, 256, 256, 64), (2, 1024, 768, 128)],
        "mamba3-mimo": [(2, 256, 256, 64)],
        **torch_conv.SHAPES["cpu"],
    },
    "cuda": {
        "matmul": [(4096, 4096, 4096)],
        "rmsnorm": [(32768, 4096)],
        "attention": [(4, 4096, 16, 16, 128)],
        "attention-full": [(64, 197, 12, 12, 64)],
        "attention-step": [(8, 4096, 32, 8, 128)],
        "transformer": [(8, 2048, 2048, 16)],
        "transformer-step": [(1, 512)],
        "lstm": [(256, 64, 1024, 1024)],
        "scan": [(8, 4096, 2048), (1, 65536, 256)],
        "layernorm": [(32768, 4096)],
        "batchnorm": [(128, 64, 56, 56)],
        "pool": [(64, 256, 56, 56, 10, 10)],
        "maxpool": [(128, 64, 112, 112, 3, 2)],
        "ssd": [(8, 4096, 32, 64, 128)],
        "mamba1": [(8, 4096, 1024, 16)],
        "mamba2": [(2, 256, 256, 64), (8, 4096, 1024, 128)],
        "decode": [(1,)],
        **torch_training.SHAPES["cuda"],
        "mamba3": [(2, 256, 256, 64), (8, 4096, 1024, 128)],
        "mamba3-mimo": [(2, 256, 256, 64)],
        **torch_conv.SHAPES["cuda"],
    },
}
CHUNKS = {"cpu": (32, 64, 128), "cuda": (128, 256)}


class Work(NamedTuple):
    case: str
    shape: peers.Shape
    dtype: str


class Timing(NamedTuple):
    ours: float
    theirs: float
    peer: str


def peers_on(device: str) -> ModuleType:
    return peers if device == "cpu" else importlib.import_module("gpu_peers")  # which fails without a GPU


def time_work(kiln: Kiln, work: Work, mode: str, options: argparse.Namespace) -> Timing:
    """Each time is the best median of the rounds, since noise only ever adds time."""
    case, shape, dtype = work
    flags = ["--dtype", dtype, "--time", f"{options.seconds}s"]
    rivals = [*peers_on(options.device).for_case(case, shape, mode, dtype, options.chunks, options.compilers)]
    ours, ceilings, theirs = [], [], []
    for _ in range(options.rounds):
        ours += kiln("bench", case, "--shape", commas(shape), "--mode", mode, *flags)
        if case == "matmul" and options.device == "cpu" and dtype in ("f32", "f64"):
            ceilings += kiln("bench", "ceiling", *flags)
        theirs += [(peers.median_ms(peer.run, options.seconds), peer.name) for peer in rivals]
    best, fastest = min(ours, key=lambda result: result["median_ms"]), min(theirs)
    notes = [f"{name} {ms:.3g}" for ms, name in theirs]
    if ceilings:
        ceiling = max(result["gflops"] for result in ceilings)
        notes.append(f"Kiln is at {best['gflops'] / ceiling:.0%} of {ceiling:.0f} GFLOP/s")
    print(case, commas(shape), f"{mode}:", "; ".join(notes), file=sys.stderr)
    return Timing(best["median_ms"], *fastest)


def compare_work(kiln: Kiln, work: Work, options: argparse.Namespace) -> None:
    has_gradient = not work.case.endswith(("-step", "adamw", "decode"))
    modes = [options.mode] if options.mode else ["forward", "train"] if has_gradient else ["forward"]
    timings = [time_work(kiln, work, mode, options) for mode in modes]
    row(
        f"`{work.case}`" + (f", {work.dtype}" if work.dtype != options.dtype else ""),
        commas(work.shape),
        " / ".join(f"{t.ours:.3g}" for t in timings),
        " / ".join(f"{t.theirs:.3g}" for t in timings),
        " / ".join(dict.fromkeys(t.peer for t in timings)),
        " / ".join(f"{t.theirs / t.ours:.2f}x" for t in timings),
    )


def compare_training(kiln: Kiln, options: argparse.Namespace) -> None:
    steps = ["--steps", options.steps] if options.steps else []
    exported = kiln.folder / "run.safetensors"
    kiln("train", *steps, "--export", exported)
    trainers = [peers.fastest_trainer(exported, options.chunks, compiled) for compiled in options.compilers]
    runs: dict[str, list[peers.TrainingRun]] = {"Kiln": [], **{trainer.name: [] for trainer in trainers}}
    for _ in range(options.training_rounds):
        *log, end = kiln("train", *steps, "--out", kiln.folder / "run", "--overwrite")
        losses = [entry["loss"] for entry in log]
        runs["Kiln"].append(peers.TrainingRun(end["tokens_per_second"], losses, end["working_bytes"]))
        for trainer in trainers:
            runs[trainer.name].append(trainer.train())
    best = {name: max(repeats, key=lambda run: run.tokens_per_second) for name, repeats in runs.items()}
    ours = best["Kiln"]
    heading(
        "Training",
        "Tokens/s",
        "Kiln's speed",
        "Working MB",
        "Kiln's share",
        "Last loss",
        "Loss gap: mean, max",
    )
    for name, run in best.items():
        gaps = [abs(a - b) for a, b in zip(ours.losses, run.losses, strict=True)]
        row(
            name,
            f"{run.tokens_per_second:.0f}",
            f"{ours.tokens_per_second / run.tokens_per_second:.2f}x",
            f"{run.working_bytes / 1e6:.1f}",
            f"{ours.working_bytes / run.working_bytes:.0%}",
            f"{run.losses[-1]:.4f}",
            f"{statistics.mean(gaps):.1e}, {max(gaps):.1e}",
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE[:SHAPE[:DTYPE]]")
    add("--device", choices=STANDARD_SHAPES, default="cpu")
    add("--kiln", type=Path, help="a built kiln command, for a machine without Go")
    add("--mode", choices=["forward", "train"], help="time one mode only")
    add("--dtype", choices=peers.DTYPES, default="f32")
    add("--threads", type=int, default=os.cpu_count(), help="for Kiln and PyTorch; JAX uses every core")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1, help="spent timing each side in each round")
    add("--chunks", type=integers, help="the SSD chunk sizes that the peers may choose from")
    add("--steps", type=int, help="the length of the training run (default: that of `kiln train`)")
    add("--training-rounds", type=int, default=2)
    add("--eager-only", dest="compilers", action="store_const", const=[False], default=[False, True])
    add("--stock-malloc", action="store_true", help="do not tune glibc's allocator for the peers")
    options = parser.parse_args()
    known = [*STANDARD_SHAPES[options.device], *(["train"] if options.device == "cpu" else [])]
    options.cases, options.chunks = options.cases or known, options.chunks or CHUNKS[options.device]
    for case in options.cases:
        if case.partition(":")[0] not in known:
            parser.error(f"unknown case {case!r}: choose from {', '.join(known)}")
    return options


def works_of(options: argparse.Namespace) -> Iterator[Work]:
    for text in options.cases:
        case, sizes, dtype, *_ = f"{text}::".split(":")
        shapes = [integers(sizes)] if sizes else STANDARD_SHAPES[options.device].get(case, [])
        yield from (Work(case, shape, dtype or options.dtype) for shape in shapes)


def main() -> None:
    options = parse_options()
    torch_setup.configure(options.threads, keep_freed_memory=not options.stock_malloc)
    with tempfile.TemporaryDirectory() as folder:
        kiln = Kiln(Path(folder), options)
        print(f"{options.dtype} on {options.threads} threads; {peers_on(options.device).VERSIONS}")
        if works := list(works_of(options)):
            heading("Case", "Shape", "Kiln ms", "Fastest peer ms", "Which is", "Speed-up")
        for work in works:
            compare_work(kiln, work, options)
        if "train" in options.cases:
            compare_training(kiln, options)


if __name__ == "__main__":
    main()
