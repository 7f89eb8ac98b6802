"""Times work whose size n is new on every call, beside one fixed size and eager PyTorch.

    python bench/shapes.py
    python bench/shapes.py --device cuda --program BUILT   for a machine without Go: bench/shapes, built

Each n is between 200 and 400, and each time is the median in ms, unless it is the worst. A second table has
the memory in use, on Linux, as a small model trains on more and more shapes.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import torch
import torch_attention
import torch_mamba
from harness import ROOT, heading, row
from torch import Tensor
from torch.nn import functional

LEAST, MOST, WIDTH, VOCABULARY, LAYERS = 200, 400, 256, 256, 4
CASES = [
    "elementwise",
    "softmax",
    "growing-slice",
    "slice-offset",
    "unrolled-loop",
    "attention",
    "convolution",
]
CASES += [f"{model}-{mode}" for model in ("mamba2", "transformer") for mode in ("forward", "train")]
MEMORY_CASES = ["memory-plain", "memory-compiled"]


def language_model(name: str) -> tuple[Callable[[Tensor], Tensor], list[Tensor]]:
    """A function from tokens to logits, and its weights."""
    table, norms = torch.randn(VOCABULARY, WIDTH) / 50, list(torch.ones(LAYERS + 1, WIDTH))
    blocks = [torch_mamba.block_weights(WIDTH, 64) for _ in range(LAYERS)]
    layers = [torch_attention.layer_weights(torch.randn, WIDTH, WIDTH) for _ in range(LAYERS)]
    turn = torch.rand(2, MOST, 64)

    def forward(tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens, table)
        for block, layer, norm in zip(blocks, layers, norms, strict=False):
            if name == "mamba2":
                x = x + torch_mamba.block(block, torch_mamba.rms_norm(x, norm), torch_mamba.Tuning())
            else:
                x = torch_attention.layer(x, layer, turn[:, : tokens.shape[1]])
        return functional.linear(torch_mamba.rms_norm(x, norms[-1]), table)

    own = [list(block.values()) for block in blocks] if name == "mamba2" else layers
    return forward, [table, *(w for weights in own for w in weights)]


def gradient(f: Callable[[Tensor], Tensor], x: Tensor) -> object:
    return torch.autograd.grad(f(x.requires_grad_()).square().sum(), x)


def workload(case: str, sizes: list[int]) -> Callable[[int], object]:
    x, w = torch.randn(MOST + 32, WIDTH), torch.randn(WIDTH, WIDTH)
    match case.split("-"):
        case ["elementwise"]:
            return lambda n: (x[:n] * 2 + 1).tanh().sum(1)
        case ["softmax"]:
            rows = {n: torch.randn(WIDTH, n) for n in sizes}
            return lambda n: rows[n].softmax(1)
        case ["growing", "slice"]:
            query = torch.randn(WIDTH, 1)
            return lambda n: (x[:n] @ query).amax(0)
        case ["slice", "offset"]:
            return lambda n: (x[n : n + 32] @ w).tanh()
        case ["unrolled", "loop"]:
            steps, w = torch.randn(MOST, 8, 64), torch.randn(64, 64) / 10
            return lambda n: reduce(lambda h, step: torch.addmm(step, h, w).tanh(), steps[:n])
        case ["attention"]:
            attend = functional.scaled_dot_product_attention
            heads = {n: torch.randn(2, 8, 5 * n, 64) for n in sizes}
            return lambda n: gradient(lambda x: attend(x, x, x, is_causal=True), heads[n])
        case ["convolution"]:
            images, w = {n: torch.randn(2, 32, 64, n) for n in sizes}, torch.randn(32, 32, 3, 3)
            return lambda n: gradient(lambda x: functional.conv2d(x, w), images[n])
    forward, weights = language_model(case.partition("-")[0])
    tokens = torch.randint(VOCABULARY, (2, MOST + 1))
    if case.endswith("forward"):
        return lambda n: forward(tokens[:1, :n])
    optimizer = torch.optim.AdamW([t.requires_grad_() for t in weights], fused=True)

    def step(n: int) -> None:
        optimizer.zero_grad()
        logits = forward(tokens[:, :n])
        torch.autograd.backward(
            functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1 : n + 1].flatten())
        )
        optimizer.step()

    return step


def torch_ms(case: str, options: argparse.Namespace) -> float:
    sizes = [LEAST + i * 77 % (MOST - LEAST) for i in range(2 * options.calls)]
    run, times = workload(case, sizes), []
    for n in sizes:
        start = time.perf_counter()
        run(n)
        torch.get_device_module(options.device).synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[options.calls :])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    known = CASES + MEMORY_CASES
    parser.add_argument("cases", nargs="*", default=known, metavar="CASE", help=", ".join(known))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--program", type=Path)
    parser.add_argument(
        "--calls", type=int, default=20, help="how many sizes to time, after as many to warm up"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    program = [options.program.resolve()] if options.program else ["go", "run", "./bench/shapes"]
    flags = ["-device", options.device, "-calls", str(options.calls)]
    torch.set_default_device(options.device)

    def results(among: list[str]) -> Iterator[dict[str, Any]]:
        for case in filter(among.__contains__, options.cases):
            yield json.loads(subprocess.check_output([*program, *flags, case], cwd=ROOT))

    heading("Case", "Kiln, a new n", "The worst", "Kernels compiled", "Kiln, a known n", "PyTorch, a new n")
    for ours in results(CASES):
        numbers = [ours[key] for key in ("new_ms", "worst_ms", "kernels", "fixed_ms")]
        row(ours["case"], *(f"{x:.3g}" for x in [*numbers, torch_ms(ours["case"], options)]))
    heading("Case", "Resident MB after each 500 shapes", "MB of tensors")
    for ours in results(MEMORY_CASES):
        row(ours["case"], *(" / ".join(map(str, ours[key])) for key in ("resident_mb", "tensor_mb")))


if __name__ == "__main__":
    main()
