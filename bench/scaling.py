"""Times training steps on more and more threads, and prints a Markdown table.

    python bench/scaling.py                       every case, on 1, 2, 4, ... threads
    python bench/scaling.py train --threads 1,16

Each time is a median in ms. `ceiling`, which uses only registers, and `bandwidth` show how the machine
itself scales: two threads that share a core do no more multiply-adds than one.
"""

import argparse
import os
import random
import statistics
import tempfile
from pathlib import Path

from harness import Kiln, heading, integers, row

RUNS = {  # the flags of `kiln train`
    "train": "",
    "train-wide": "--d-model 384 --layers 2 --d-state 128",
    "train-transformer": "--arch transformer",
}
BENCHMARKS = {  # the flags of `kiln bench`
    "mamba2": "--shape 2,1024,768,128 --mode train",
    "transformer": "--shape 2,512,512,8 --mode train",
    "resnet18": "--shape 8,224 --mode train",
    "ceiling": "",
    "bandwidth": "--shape 512",
}
TOKENS_PER_STEP = 8 * 256


def training_ms(kiln: Kiln, case: str, threads: int) -> float:
    text, steps = kiln.folder / "text", 2 + 2 * threads
    text.write_text("".join(random.Random(0).choices("abcdefgh \n", k=20_000)))
    flags = ["--data", text, "--steps", steps, "--out", kiln.folder / "run", "--overwrite"]
    _first, *log, _summary = kiln("train", *flags, *RUNS[case].split())
    return float(1000 * TOKENS_PER_STEP / statistics.median(step["tokens_per_second"] for step in log))


def median_ms(built: Kiln, case: str, threads: int) -> float:
    kiln = Kiln(built.folder, argparse.Namespace(kiln=built.program, device="cpu", threads=threads))
    kiln.pause = 0
    if case in RUNS:
        return training_ms(kiln, case, threads)
    (result,) = kiln("bench", case, *BENCHMARKS[case].split(), "--time", "0.2s")
    return float(result["median_ms"])


def main() -> None:
    cases, cores = [*RUNS, *BENCHMARKS], os.cpu_count() or 1
    doublings = sorted({cores, *(2**i for i in range(cores.bit_length()))})
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=cases, metavar="CASE", help=", ".join(cases))
    parser.add_argument("--kiln", type=Path, help="a built kiln command, for a machine without Go")
    parser.add_argument("--threads", dest="counts", type=integers, default=doublings)
    options = parser.parse_args(namespace=argparse.Namespace(device="cpu", threads=1))
    if unknown := set(options.cases) - set(cases):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        kiln = Kiln(Path(folder), options)
        heading("Threads", *map(str, options.counts), "Scaling")
        for case in options.cases:
            times = [median_ms(kiln, case, threads) for threads in options.counts]
            row(case, *(f"{ms:.4g}" for ms in times), f"{times[0] / times[-1]:.1f}x")


if __name__ == "__main__":
    main()
