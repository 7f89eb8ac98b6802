"""Trains language models in bf16 on an NVIDIA GPU, with `kiln train` and with PyTorch, and prints a table.

    python bench/gpu_training.py                  the 130M Mamba-2, then the 124M GPT-2
    python bench/gpu_training.py gpt2 --steps 100

Both sides start from the same weights and take the same batches. They keep f32 weights, clip the
gradients, use AdamW, and read the loss after each step. The speed is that of the median step. Memory is
the peak of all tensors. Mamba-2's peer is the official model, and needs mamba_ssm and causal-conv1d.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy
import torch
from exported_run import ExportedRun
from harness import Kiln, heading, row
from torch import Tensor
from torch.nn import functional

WIDTH, HEAD_WIDTH, STATE = 768, 64, 128
Weights = dict[str, Tensor]
Loss = Callable[[Tensor], Tensor]  # of tokens [batch, length + 1]


@dataclass(frozen=True)
class Job:
    layers: int
    vocabulary: int
    batch: int
    length: int


JOBS = {"mamba2": Job(24, 50288, 8, 2048), "gpt2": Job(12, 50257, 16, 1024)}


@dataclass(frozen=True)
class Result:
    name: str
    tokens_per_second: float
    peak_bytes: int
    losses: list[float]


def token_stream(vocabulary: int, phrases: int = 100_000, phrase_length: int = 4) -> numpy.ndarray:
    """Something to learn: stock phrases, which like their tokens are as frequent as words are in a text."""
    random = numpy.random.default_rng(0)
    zipf = 1 / numpy.arange(1, vocabulary + 1)
    draw = partial(random.choice, vocabulary, p=zipf / zipf.sum())
    stock = random.permutation(vocabulary)[draw((vocabulary, phrase_length))]
    return numpy.asarray(stock[draw(phrases)].ravel(), numpy.int32)


def head_loss(features: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    """Pads the vocabulary, as careful trainers do, since odd widths keep products off the fast kernels."""
    logits = functional.linear(features, functional.pad(head, (0, 0, 0, -len(head) % 8)))[..., : len(head)]
    return functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())


def gpt2_layer(x: Tensor, w: Weights) -> Tensor:
    def apply(name: str, x: Tensor) -> Tensor:
        weight, bias = w[f"{name}.weight"], w[f"{name}.bias"]
        if weight.dim() == 1:
            return functional.layer_norm(x, weight.shape, weight, bias)
        return functional.linear(x, weight, bias)

    q, k, v = apply("attn.c_attn", apply("ln_1", x)).unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + apply("attn.c_proj", mixed.transpose(1, 2).flatten(2))
    return x + apply("mlp.c_proj", functional.gelu(apply("mlp.c_fc", apply("ln_2", x)), approximate="tanh"))


def within(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): t for name, t in weights.items() if name.startswith(prefix)}


def gpt2(job: Job, initial: Weights) -> tuple[Weights, dict[str, Loss]]:
    weights = {name: t.cuda().requires_grad_() for name, t in initial.items()}
    w = within(weights, "transformer.")
    layers = [within(w, f"h.{i}.") for i in range(job.layers)]

    def loss(tokens: Tensor) -> Tensor:
        x = functional.embedding(tokens[:, :-1], w["wte.weight"]) + w["wpe.weight"]
        for layer in layers:
            x = gpt2_layer(x, layer)
        x = functional.layer_norm(x, (WIDTH,), w["ln_f.weight"], w["ln_f.bias"])
        return head_loss(x, w["wte.weight"], tokens[:, 1:])

    return weights, {"PyTorch, compiled": torch.compile(loss, dynamic=False)}


def mamba2(job: Job, initial: Weights) -> tuple[Weights, dict[str, Loss]]:
    from mamba_ssm.models.config_mamba import MambaConfig  # slow to import, and only this job needs it
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel

    mixer = {"layer": "Mamba2", "d_state": STATE, "headdim": HEAD_WIDTH}
    config = MambaConfig(d_model=WIDTH, n_layer=job.layers, vocab_size=job.vocabulary, ssm_cfg=mixer)
    model = MambaLMHeadModel(config, device="cuda")

    def loss(head: Callable[..., Tensor], tokens: Tensor) -> Tensor:
        return head(model.backbone(tokens[:, :-1]), model.lm_head.weight, tokens[:, 1:])

    return dict(model.named_parameters()), {
        "mamba_ssm": partial(loss, head_loss),
        "mamba_ssm, loss compiled": partial(loss, torch.compile(head_loss, dynamic=False)),
    }


class Trainer:
    """Repeats an exported run with some weights on the GPU and their loss."""

    def __init__(self, run: ExportedRun, weights: Weights, loss: Loss) -> None:
        self.run, self.weights, self.loss = run, weights, loss
        self.optimizer = run.optimizer(weights.values())
        self.tokens = run.batches[0].cuda()

    def step(self) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss = self.loss(self.tokens)
        return self.run.descend(self.optimizer, loss)

    def peak_bytes(self) -> int:
        """That of a warm step, since tuning takes memory too."""
        self.step()
        torch.cuda.reset_peak_memory_stats()
        self.step()
        return torch.cuda.max_memory_allocated()

    def captured(self) -> Callable[[], Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            loss = self.step()

        def replay() -> Tensor:
            graph.replay()
            return loss

        return replay

    def restart(self) -> None:
        for name, weight in self.weights.items():
            weight.detach().copy_(self.run.weights[name].view_as(weight))
            for state in self.optimizer.state[weight].values():
                state.zero_()

    def train(self, name: str, as_graph: bool) -> Result:
        peak_bytes = self.peak_bytes()
        step = self.captured() if as_graph else self.step
        self.restart()
        losses, seconds = [], []
        for index, batch in enumerate(self.run.batches):
            start = time.perf_counter()
            self.tokens.copy_(batch)
            self.run.set_rate(self.optimizer, index)
            losses.append(step().item())
            seconds.append(time.perf_counter() - start)
        speed = self.tokens[:, 1:].numel() / statistics.median(seconds)
        return Result(name + (", as a graph" if as_graph else ""), speed, peak_bytes, losses)


def peer_results(arch: str, run: ExportedRun) -> Iterator[Result]:
    """The last of a job's losses is its best, and is captured with the whole step in a CUDA graph."""
    weights, losses = {"mamba2": mamba2, "gpt2": gpt2}[arch](JOBS[arch], run.weights)
    for number, (name, loss) in enumerate(losses.items(), 1):
        yield Trainer(run, weights, loss).train(name, as_graph=number == len(losses))


def train_command(arch: str, folder: Path, steps: int) -> list[object]:
    job, data = JOBS[arch], folder / f"{arch}.npy"
    numpy.save(data, token_stream(job.vocabulary))
    flags = {
        "arch": arch, "d-model": WIDTH, "layers": job.layers, "d-state": STATE, "head-dim": HEAD_WIDTH,
        "vocab-size": job.vocabulary, "batch": job.batch, "seq-len": job.length, "steps": steps,
        "lr": 6e-4, "dtype": "bf16", "data": data,
    }  # fmt: skip
    return ["train", *(f"--{name}={value}" for name, value in flags.items())]


def kiln_result(kiln: Kiln, command: list[object]) -> Result:
    *log, end = kiln(*command, "--out", kiln.folder / "run", "--overwrite")
    speed = statistics.median(entry["tokens_per_second"] for entry in log)
    return Result("Kiln", speed, end["peak_bytes"], [entry["loss"] for entry in log])


def report(arch: str, ours: Result, result: Result) -> None:
    gaps = [abs(a - b) for a, b in zip(ours.losses, result.losses, strict=True)]
    row(
        f"{arch}, {JOBS[arch].batch} × {JOBS[arch].length}",
        result.name,
        f"{result.tokens_per_second:,.0f}",
        f"{ours.tokens_per_second / result.tokens_per_second:.2f}x",
        f"{result.peak_bytes / 1e9:.2f}",
        f"{result.losses[0]:.3f}, {result.losses[-1]:.3f}",
        f"{statistics.mean(gaps):.1e}, {max(gaps):.1e}",
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=" or ".join(JOBS))
    parser.add_argument("--kiln", type=Path, help="a built kiln command, for a machine without Go")
    parser.add_argument("--steps", type=int, default=40)
    parser.set_defaults(device="cuda", threads=torch.get_num_threads())
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown job {unknown.pop()!r}: choose from {', '.join(JOBS)}")
    return options


def main() -> None:
    options = parse_options()
    torch.cuda.set_stream(torch.cuda.Stream())  # the default one cannot be captured
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {options.steps} steps")
    heading("Job", "Trainer", "Tokens/s", "Kiln's speed", "Peak GB", "Loss: first, last", "Gap: mean, max")
    with tempfile.TemporaryDirectory() as folder:
        kiln = Kiln(Path(folder), options)
        for arch in options.jobs or JOBS:
            command, exported = train_command(arch, kiln.folder, options.steps), kiln.folder / arch
            kiln(*command, "--export", exported)
            ours = kiln_result(kiln, command)
            for result in ours, *peer_results(arch, ExportedRun(exported)):
                report(arch, ours, result)


if __name__ == "__main__":
    main()
