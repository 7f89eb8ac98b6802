"""Times decoding and prefill on a CPU beside llama.cpp and transformers, and prints a Markdown table.

    python bench/language_models.py                              everything
    python bench/language_models.py decode --precision int8      one case in one precision

It needs Go, PyTorch, JAX, transformers, gguf and llama.cpp's llama-bench. The rivals take turns, since a
shared machine's bandwidth swings. A time is the best of all rounds, and a ratio the median of the rounds'.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import random_gguf
import torch
import transformers
from harness import Kiln, heading, row

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAGS = {"f32": ["--dtype", "f32"], "bf16": ["--dtype", "bf16"], "int8": ["--quantize", "int8"]}
PROMPT, TOKENS = 512, 16

# What one token of Mamba-2 130M must read: its matrices, and its state once. Int8 has a scale for 64 weights.
MATRIX_ELEMENTS, STATE_BYTES = 24 * (3352 + 1536) * 768 + 50288 * 768, 24 * 24 * 64 * 128 * 4
WEIGHT_BYTES = {"f32": 4.0, "bf16": 2.0, "int8": 1 + 4 / 64}

Timer = Callable[[], float]  # the best of a few runs in milliseconds, unless it says otherwise


@dataclass
class Case:
    architecture: str | None = None  # llama.cpp's
    model: str | None = None  # on the hub; if none, Kiln draws a Mamba-2
    prefill: bool = False


CASES = {
    "decode": Case("mamba2"),
    "prefill": Case("mamba2", prefill=True),
    "gpt2": Case(model=GPT2),
    "smollm2": Case("llama", SMOLLM2),
    "smollm2-prefill": Case("llama", SMOLLM2, prefill=True),
}


def kiln_timer(kiln: Kiln, case: Case, precision: str) -> Timer:
    """Whole requests, sampling included."""
    prompt, tokens = (PROMPT, 1) if case.prefill else (1, TOKENS)
    model = ["--model", case.model] if case.model else []
    command = [
        "bench",
        "generate",
        "--shape",
        f"1,{prompt},{tokens}",
        "--time",
        "0s",
        *model,
        *FLAGS[precision],
    ]
    return lambda: float(kiln(*command)[0]["min_ms"]) / tokens


def llama_timer(options: argparse.Namespace, file: Path, case: Case) -> Timer:
    """The best of its settings, without sampling."""
    prompt, tokens = (PROMPT, 0) if case.prefill else (0, TOKENS)
    attention = "0,1" if case.architecture == "llama" else "0"
    command = [options.llama_bench, "-m", file, "-t", options.threads, "-p", prompt, "-n", tokens]
    command += ["-fa", attention, "-r", 2 if case.prefill else 5, "-o", "json"]

    def run() -> float:
        results = json.loads(subprocess.run(list(map(str, command)), capture_output=True, check=True).stdout)
        return float(min(ns for result in results for ns in result["samples_ns"])) / 1e6 / max(tokens, 1)

    return run


def transformers_timer(name: str, case: Case, precision: str) -> Timer:
    dtype = {"f32": torch.float32, "bf16": torch.bfloat16}[precision]
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    prompt, tokens = (PROMPT, 1) if case.prefill else (1, TOKENS)
    ids = torch.randint(100, 10000, (1, prompt))
    settings = dict(max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False, pad_token_id=0)

    @torch.inference_mode()
    def once() -> float:
        start = time.perf_counter()
        model.generate(ids, attention_mask=torch.ones_like(ids), **settings)
        return 1e3 * (time.perf_counter() - start) / tokens

    return lambda: min(once() for _ in range(2 if case.prefill else 5))


def share_timer(kiln: Kiln, precision: str) -> Timer:
    """The median time of only reading a step's bytes, as a share of the step's."""
    megabytes = round((MATRIX_ELEMENTS * WEIGHT_BYTES[precision] + STATE_BYTES) / 1e6)

    def median(*command: object) -> float:
        return float(kiln("bench", *command)[0]["median_ms"])

    return lambda: median("bandwidth", "--shape", megabytes) / median("decode", *FLAGS[precision])


def compare(kiln: Kiln, name: str, precision: str, options: argparse.Namespace) -> None:
    case, timers = CASES[name], dict[str, Timer]()
    if name == "decode":
        timers["bandwidth"] = share_timer(kiln, precision)
    timers["Kiln"] = kiln_timer(kiln, case, precision)
    if case.architecture:
        file = (options.keep or kiln.folder) / f"{case.architecture}-{precision}.gguf"
        if not file.exists():
            random_gguf.write(file, case.architecture, precision)
        timers["llama.cpp"] = llama_timer(options, file, case)
    if case.model and precision != "int8":
        timers["transformers"] = transformers_timer(case.model, case, precision)
    rounds = [{who: timer() for who, timer in timers.items()} for _ in range(options.rounds)]

    def cell(who: str) -> str:
        if who not in timers:
            return ""
        if who == "bandwidth":
            return f"{statistics.median(times[who] for times in rounds):.0%}"
        ratio = statistics.median(times[who] / times["Kiln"] for times in rounds)
        return f"{min(times[who] for times in rounds):.2f}" + ("" if who == "Kiln" else f" ({ratio:.2f}x)")

    row(name, precision, *map(cell, ["Kiln", "llama.cpp", "transformers", "bandwidth"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    add("--precision", action="append", choices=FLAGS, help="may be repeated (default: all)")
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--kiln", type=Path, help="a built kiln command")
    add("--llama-bench", default="llama-bench", metavar="PATH")
    add("--keep", type=Path, metavar="DIR", help="a folder that keeps llama.cpp's models for the next run")
    options = parser.parse_args(namespace=argparse.Namespace(device="cpu"))
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}: choose from {', '.join(CASES)}")
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    print(f"Milliseconds for a token, or for a prompt of {PROMPT}, on {options.threads} threads")
    heading("Case", "Weights", "Kiln", "llama.cpp", "transformers", "Of the bandwidth")
    with tempfile.TemporaryDirectory() as folder:
        kiln = Kiln(Path(folder), options)
        for name in options.cases or CASES:
            for precision in options.precision or FLAGS:
                compare(kiln, name, precision, options)


if __name__ == "__main__":
    main()
