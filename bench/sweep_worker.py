"""Measures the sweep's cases of one instruction set, with Kiln's side in a child process."""

import argparse
import json
import math
import re
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import sweep_layers
import sweep_ops
import torch
from safetensors.torch import save_file
from sweep_cases import AXES, Case, Row, Trial, cases_of, seconds_per_call
from sweep_report import INTERFACES, Record, ratios
from torch import Tensor
from torch_setup import configure

TABLES = {"ops": sweep_ops.FAMILIES, "layers": sweep_layers.FAMILIES}
TOLERANCES = {"f64": 1e-3, "f32": 1e-3, "f16": 0.05, "bf16": 0.1}


@dataclass(frozen=True)
class Kiln:
    process: "subprocess.Popen[str]"

    def ask(self, **request: object) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer: dict[str, Any] = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer


def compare(ours: list[dict[str, Any]], theirs: list[Tensor], tolerance: float) -> None:
    wants = [y.detach().to(torch.promote_types(y.dtype, torch.float32)).abs().sum().item() for y in theirs]
    floor = 1 + wants[0] / 1000  # for a gradient whose terms cancel
    for i, (result, y, want) in enumerate(zip(ours, theirs, wants, strict=True)):
        got = float(result["magnitude"])
        if result["shape"] != list(y.shape):
            raise RuntimeError(f"result {i} has shape {result['shape']}, but {list(y.shape)} in PyTorch")
        if abs(got - want) > tolerance * (want + floor) or math.isnan(got) > math.isnan(want):
            raise RuntimeError(f"result {i} has magnitude {got}, but {want} in PyTorch")


def measure(
    kiln: Kiln, case: Case, row: Row, options: argparse.Namespace, file: Path, record: Record
) -> None:
    """Times both sides, and keeps in `record` the best time of each."""
    trial = Trial(case, row)
    save_file(trial.tensors(), file)
    setup = {"name": case.name, "file": str(file), "views": trial.views, "train": bool(trial.seeds)}
    ours, theirs = kiln.ask(setup=setup)["results"], trial.results()
    if row.same_values:
        compare(ours, theirs, TOLERANCES[case.dtype])
    else:  # the two may divide their weights differently
        compare(ours[:1], theirs[:1], math.inf)
    del theirs
    record["mode"] = "train" if trial.seeds else "forward"

    seconds = options.seconds * (2 if "torch" in record else 1)
    with torch.inference_mode(not trial.seeds):
        times = {"torch": seconds_per_call(trial.results, seconds)}
    time.sleep(0.002)
    times |= kiln.ask(seconds=seconds)
    for side in ("torch", *INTERFACES):
        if side in times:
            record[side] = min(times[side], record.get(side, math.inf))
    if options.explain:
        print(case, kiln.ask(explain=True)["kernels"], sep="\n")


def chosen(options: argparse.Namespace) -> list[tuple[Case, Row, Record]]:
    rows = [
        (name, row, {"table": table, "family": family})
        for table, families in TABLES.items()
        for family, named in families.items()
        for name, row in named.items()
        if any(re.fullmatch(options.rows, word) for word in (table, family, name, name.partition("/")[0]))
    ]
    first, shards = map(int, options.shard.split("/"))
    allowed = {axis: getattr(options, axis) or values for axis, values in AXES.items()}
    cases = [
        (case, row, labels | asdict(case))
        for name, row, labels in rows[first::shards]
        for case in cases_of(name, row, allowed, options.cases, options.seed)
        if case.isa == options.worker
    ]
    # Results of one size follow one another, so that both allocators seldom ask for new memory.
    return sorted(cases, key=lambda item: (AXES["size"].index(item[0].size), item[0].dtype, item[0].layout))


def run(options: argparse.Namespace, kiln: Kiln, folder: Path) -> None:
    configure(options.threads, keep_freed_memory=True)
    pending = chosen(options)
    with options.json.open("a") as results:
        for _ in range(1 + options.retimes):
            for case, row, record in pending:
                try:
                    measure(kiln, case, row, options, folder / "case.safetensors", record)
                except RuntimeError as error:
                    record["problem"] = str(error)
                print(json.dumps(record), file=results, flush=True)
            pending = [item for item in pending if "problem" not in item[2] and min(ratios(item[2])) < 1]
