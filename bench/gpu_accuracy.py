"""Prints the errors of Kiln and of the official Mamba kernels on an NVIDIA GPU, against PyTorch in f64.

    python bench/gpu_accuracy.py [--program BINARY] [CASE...]     the binary is bench/accuracy, built

Both sides compute in bf16 with f32 weights, from the same values. An error is the norm of the difference
over the norm of the exact result.
"""

import argparse
import gc
import math
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch_mamba
import torch_mamba3
import torch_recurrent
from harness import ROOT, heading, row
from mamba_ssm.modules import mamba2, mamba3, mamba_simple
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined
from safetensors.torch import load_file, save_file
from torch import Tensor
from triton.runtime import Autotuner

Tensors = dict[str, Tensor]
Forward = Callable[[Tensors], Tensor]  # of the weights and the input "u"
Case = tuple[Tensors, Forward, Forward]  # values, the official function, and its definition

BATCH, LENGTH, CHUNK = 2, 2048, 256
normal = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
uniform = partial(torch.rand, device="cuda")


def scan(heads: int = 32, width: int = 64, state: int = 128) -> Case:
    values = {
        "u": normal(BATCH, LENGTH, heads, width),
        "dt": 0.1 * uniform(BATCH, LENGTH, heads),
        "A": -1 - 9 * uniform(heads),
        "B": normal(BATCH, LENGTH, 1, state),
        "C": normal(BATCH, LENGTH, 1, state),
        "D": uniform(heads),
    }
    return (
        values,
        lambda t: mamba_chunk_scan_combined(t["u"], t["dt"], t["A"], t["B"], t["C"], CHUNK, D=t["D"]),
        lambda t: torch_mamba.ssd(t["u"], t["dt"], t["dt"] * t["A"], t["B"], t["C"], t["D"], CHUNK),
    )


def block(
    official: Callable[[int], torch.nn.Module], width: int, define: Callable[[Tensors, Tensor], Tensor]
) -> Case:
    module = official(width).cuda()

    def forward(t: Tensors) -> Tensor:
        weights = {name: t[name] for name in t if name != "u"}
        with torch.autocast("cuda", torch.bfloat16):
            y: Tensor = torch.func.functional_call(module, weights, t["u"])
        return y

    return {**module.state_dict(), "u": normal(BATCH, LENGTH, width)}, forward, lambda t: define(t, t["u"])


CASES: dict[str, Callable[[], Case]] = {
    "ssd": scan,
    "mamba1": lambda: block(
        mamba_simple.Mamba, 768, partial(torch_recurrent.mamba1, tuning=torch_mamba.Tuning(64, True))
    ),
    "mamba2": lambda: block(
        partial(mamba2.Mamba2, use_mem_eff_path=mamba2.causal_conv1d_fn is not None),
        768,
        partial(torch_mamba.block, tuning=torch_mamba.Tuning(64, True)),
    ),
    "mamba3": lambda: block(mamba3.Mamba3, 1024, partial(torch_mamba3.block, chunk=64, softplus=True)),
}


def skip_tuning() -> None:
    """Leaves each Triton kernel its smallest tiles. Compiling all the others would take minutes."""
    for kernel in gc.get_objects():
        if type(kernel) is Autotuner:
            kernel.configs = [
                min(kernel.configs, key=lambda c: (math.prod(c.kwargs.values()), abs(c.num_warps - 4)))
            ]


def results(forward: Forward, values: Tensors, dy: Tensor) -> Tensors:
    """The output, and each value's gradient under its name."""
    values = {name: t.detach().requires_grad_() for name, t in values.items()}
    y = forward(values)
    return {"y": y.detach(), **dict(zip(values, torch.autograd.grad(y, [*values.values()], dy), strict=True))}


def compare(case: str, program: Path, file: Path) -> None:
    values, official, definition = CASES[case]()
    dy = normal(values["u"].shape)
    save_file({**values, "dy": dy}, file)
    with subprocess.Popen([program, case, file]) as kiln:  # both sides compile at once
        peer = results(official, values, dy)
        wanted = results(definition, {n: t.double() for n, t in values.items()}, dy.double())
    if kiln.returncode:
        raise subprocess.CalledProcessError(kiln.returncode, program)
    sides = load_file(file, "cuda"), peer
    for name, exact in wanted.items():
        ours, theirs = (float((side[name] - exact).norm() / exact.norm()) for side in sides)
        row(
            case,
            name if name == "y" else f"gradient of {name}",
            f"{ours:.2e}",
            f"{theirs:.2e}",
            f"{ours / theirs:.2f}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--program", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    options = parser.parse_args()
    torch.manual_seed(0)
    skip_tuning()
    with tempfile.TemporaryDirectory() as folder:
        program = (options.program or Path(folder, "accuracy")).resolve()
        if not options.program:
            subprocess.run(["go", "build", "-o", program, "./bench/accuracy"], cwd=ROOT, check=True)
        heading("Case", "Result", "Kiln's error", "Official error", "Ratio")
        for case in options.cases:
            compare(case, program, Path(folder, "tensors.safetensors"))


if __name__ == "__main__":
    main()
