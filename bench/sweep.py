"""Times every op and layer of Kiln beside PyTorch eager, and prints a summary in Markdown.

    python bench/sweep.py --json all.json              the whole sweep
    python bench/sweep.py 'Sum|Max' --size large       the rows whose name, family or table matches
    python bench/sweep.py Exp --cases 0 --dtype f64    every combination of the other axes
    python bench/sweep.py --report a.json b.json       the summary of earlier runs, such as shards

Each row is run in a few combinations of mode, size, layout, dtype and instruction set, which between
them have every value of each; --seed draws others. Both sides get the same inputs, their results are
compared, and they are timed in turn. Ratios below 1 are timed again at the end, and keep each side's best.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sweep_report import Record, summary

ROOT = Path(__file__).resolve().parent.parent
# PyTorch's libraries read these as they are loaded, so each instruction set has a process of its own.
ENVIRONMENTS = {
    "avx512": {},
    "avx2": {
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
        "OPENBLAS_L2_SIZE": "512",  # given a larger cache, those kernels crash
    },
}
# Idle OpenMP threads spin briefly, and not on into Kiln's turn. Unbound, they may wake on one core.
OPENMP = {"KMP_BLOCKTIME": "1", "GOMP_SPINCOUNT": "100000", "OMP_PROC_BIND": "true"}
AXES = ("mode", "size", "layout", "dtype", "isa")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="?", default=".*", help="a regular expression")
    for axis in AXES:
        parser.add_argument(f"--{axis}", type=lambda text: text.split(","), help="values, with commas")
    parser.add_argument("--cases", type=int, default=6, help="for each row; 0 for all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shard", default="0/1", help="I/N runs every Nth row, from the Ith")
    parser.add_argument("--seconds", type=float, default=0.008, help="for each timing")
    parser.add_argument("--retimes", type=int, default=2, help="rounds over the ratios below 1")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--kiln", type=Path, help="a build of ./bench/sweep")
    parser.add_argument("--explain", action="store_true", help="also print Kiln's kernels")
    parser.add_argument("--json", type=Path, help="where to write the measurements, one a line")
    parser.add_argument("--by", default="isa,size", help="what to group by: axes, family or name")
    parser.add_argument("--worst", type=int, default=25, help="how many cases to list")
    parser.add_argument("--report", type=Path, nargs="+", default=[])
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    return parser.parse_args()


def read(paths: list[Path]) -> list[Record]:
    """The last measurement of each case."""
    records = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    return list({tuple(record[key] for key in ("name", *AXES)): record for record in records}.values())


def sweep(options: argparse.Namespace, folder: Path) -> list[Record]:
    kiln, results = options.kiln or folder / "sweep", options.json or folder / "results.json"
    if not options.kiln:
        subprocess.run(["go", "build", "-o", kiln, "./bench/sweep"], cwd=ROOT, check=True)
    results.write_text("")
    for isa in options.isa or ENVIRONMENTS:
        environment = {"KILN_CPU": isa, "GOMAXPROCS": str(options.threads), **OPENMP, **ENVIRONMENTS[isa]}
        command = [sys.executable, *sys.argv, "--worker", isa, "--kiln", kiln.resolve(), "--json", results]
        subprocess.run(command, env=os.environ | environment, check=True)
    return read([results])


def work(options: argparse.Namespace, folder: Path) -> None:
    with subprocess.Popen([options.kiln], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as kiln:
        import sweep_worker  # which binds this thread to one core, and so any child that it starts later

        sweep_worker.run(options, sweep_worker.Kiln(kiln), folder)


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as folder:
        if options.worker:
            return work(options, Path(folder))
        records = read(options.report) if options.report else sweep(options, Path(folder))
    print(*summary(records, options.by.split(","), options.worst), sep="\n")
    sys.exit(any("problem" in record for record in records))


if __name__ == "__main__":
    main()
