"""Runs the kiln command and prints Markdown tables, for the other scripts."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


class Kiln:
    """The kiln command, built from this checkout unless one is given."""

    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.program = folder, (options.kiln or folder / "kiln").resolve()
        self.flags = ["--json", "--device", options.device, "--threads", options.threads]
        self.pause = 0.2 if options.device == "cpu" else 0  # for the peers' idle threads to stop spinning
        if not options.kiln:
            subprocess.run(["go", "build", "-o", folder, "./cmd/kiln"], cwd=ROOT, check=True)

    def __call__(self, *args: object) -> list[dict[str, Any]]:
        time.sleep(self.pause)
        command = [self.program, *args, *self.flags]
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr.strip())
        return [json.loads(line) for line in done.stdout.splitlines()]


def integers(text: str) -> tuple[int, ...]:
    return tuple(int(word) for word in text.split(","))


def commas(shape: tuple[int, ...]) -> str:
    return ",".join(map(str, shape))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))
