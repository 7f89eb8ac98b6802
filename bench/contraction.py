"""Times `kiln bench einsum` against PyTorch through opt_einsum on the same path, or compares paths.

    python bench/contraction.py                   generated networks, on Kiln's paths
    python bench/contraction.py a.json b.json     files with a spec, shapes and a path
    python bench/contraction.py --device cuda     on a GPU
    python bench/contraction.py --paths           the cost of Kiln's paths and cotengra's

It needs Go, PyTorch and opt_einsum, and for --paths cotengra.
"""

import argparse
import importlib
import json
import math
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import opt_einsum
import peers
import torch
import torch_setup
from harness import Kiln, heading, row

Edge = Sequence[int]  # the tensors that share a label; if there is one, the result has it too


@dataclass
class Network:
    spec: str
    shapes: list[list[int]]
    path: list[list[int]] = field(default_factory=list)

    def plan(self, kiln: Kiln) -> list[list[int]]:
        shapes = ",".join("x".join(map(str, shape)) for shape in self.shapes)
        path: list[list[int]] = kiln("einsum", self.spec, "--shapes", shapes)[0]["path"]
        return path

    def log_cost(self, path: list[list[int]]) -> float:
        _, info = opt_einsum.contract_path(self.spec, *self.shapes, shapes=True, optimize=path)
        return math.log10(info.opt_cost)


def network(edges: list[Edge], size: Callable[[], int]) -> Network:
    terms: dict[int, list[int]] = {}
    for label, tensors in enumerate(edges):
        for tensor in tensors:
            terms.setdefault(tensor, []).append(label)
    sizes = [size() for _ in edges]
    inputs = ",".join("".join(map(opt_einsum.get_symbol, term)) for term in terms.values())
    output = "".join(opt_einsum.get_symbol(label) for label, edge in enumerate(edges) if len(edge) == 1)
    return Network(f"{inputs}->{output}", [[sizes[label] for label in term] for term in terms.values()])


def lattice(side: int) -> list[Edge]:
    sites = range(side * side)
    return [*((i, i + 1) for i in sites if (i + 1) % side), *((i, i + side) for i in sites[:-side])]


def cubic(r: random.Random, tensors: int) -> list[Edge]:
    """A ring with a random chord at each tensor."""
    ends = r.sample(range(tensors), tensors)
    return [*((i, (i + 1) % tensors) for i in range(tensors)), *zip(ends[::2], ends[1::2], strict=True)]


def circuit(r: random.Random, side: int, depth: int) -> list[Edge]:
    """An amplitude of layers of two-qubit gates on a square grid."""
    last, edges = list(range(side * side)), list[Edge]()
    for _ in range(depth):
        idle = set(range(side * side))
        for pair in r.sample(lattice(side), len(lattice(side))):
            if idle.issuperset(pair):
                idle.difference_update(pair)
                gate = max(last) + 1
                for qubit in pair:
                    edges.append((last[qubit], gate))
                    last[qubit] = gate
    return edges + [(gate, max(last) + 1 + qubit) for qubit, gate in enumerate(last)]


def formula(r: random.Random, variables: int, clauses: int) -> list[Edge]:
    """Each label is a variable, shared by all the clauses that have it."""
    members = [r.sample(range(variables), 3) for _ in range(clauses)]
    edges = [tuple(i for i, clause in enumerate(members) if v in clause) for v in range(variables)]
    return [edge for edge in edges if len(edge) > 1]


def generated() -> Iterator[tuple[str, Network]]:
    r = random.Random(0)
    yield "lattice 6x6, bond 8", network(lattice(6), lambda: 8)
    yield "lattice 12x12, bonds 2 to 4", network(lattice(12), lambda: r.randint(2, 4))
    yield "cubic graph of 140", network(cubic(r, 140), lambda: 2)
    yield "open cubic graph of 50", network([*cubic(r, 50), (0,), (17,), (34,)], lambda: r.randint(2, 9))
    yield "circuit 5x5, depth 12", network(circuit(r, 5, 12), lambda: 2)
    yield "formula of 110 clauses", network(formula(r, 50, 110), lambda: 2)


def torch_run(net: Network, mode: str, options: argparse.Namespace) -> Callable[[], object]:
    dtype = getattr(torch, peers.DTYPES[options.dtype])
    operands = [
        torch.randn(shape, dtype=dtype, device=options.device, requires_grad=mode == "train")
        for shape in net.shapes
    ]
    contract = opt_einsum.contract_expression(net.spec, *net.shapes, optimize=net.path)
    seed = torch.randn_like(contract(*operands, backend="torch"))

    def run() -> None:
        result = contract(*operands, backend="torch")
        if mode == "train":
            torch.autograd.grad(result, operands, seed)
        if options.device == "cuda":
            torch.cuda.synchronize()

    return run


def compare_times(kiln: Kiln, networks: dict[str, Network], options: argparse.Namespace) -> None:
    """Each time is the best median of the rounds, since noise only ever adds time."""
    heading("Network", "Mode", "Kiln ms", "Plain ms", "PyTorch ms", "Speed-up", "Plain")
    file = kiln.folder / "instance.json"
    for mode in [options.mode] if options.mode else ["forward", "train"]:
        ratios = []
        for name, net in networks.items():
            net.path = net.path or net.plan(kiln)
            file.write_text(json.dumps(asdict(net)))
            flags = ["--instance", file, "--mode", mode, "--dtype", options.dtype]
            command = ["bench", "einsum", *flags, "--time", f"{options.seconds}s"]
            run = torch_run(net, mode, options)
            rounds = [
                [kiln(*command, *more)[0]["median_ms"] for more in ([], ["--plain"])]
                + [peers.median_ms(run, options.seconds)]
                for _ in range(options.rounds)
            ]
            *ours, theirs = map(min, zip(*rounds, strict=True))
            ratios.append([theirs / ms for ms in ours])
            row(name, mode, *(f"{ms:.4g}" for ms in [*ours, theirs]), *(f"{x:.2f}x" for x in ratios[-1]))
        means = map(statistics.geometric_mean, zip(*ratios, strict=True))
        row("geometric mean", mode, "", "", "", *(f"**{x:.2f}x**" for x in means))


def compare_paths(kiln: Kiln, networks: dict[str, Network], options: argparse.Namespace) -> None:
    """Costs are log10 of the flops, all counted by opt_einsum."""
    cotengra = importlib.import_module("cotengra")
    heading("Network", "Operands", "Kiln", "Seconds", "cotengra in 8 s", "The file's")
    for name, net in networks.items():
        start = time.perf_counter()
        ours = net.plan(kiln)
        seconds = time.perf_counter() - start
        search = cotengra.HyperOptimizer(max_time=8, max_repeats=10**6, parallel=options.threads)
        theirs, _ = opt_einsum.contract_path(net.spec, *net.shapes, shapes=True, optimize=search)
        costs = [f"{net.log_cost(path):.3f}" if path else "" for path in (ours, theirs, net.path)]
        row(name, len(net.shapes), costs[0], f"{seconds:.1f}", *costs[1:])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("files", nargs="*", type=Path)
    add("--paths", action="store_true", help="compare the paths that are found, not times")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--kiln", type=Path, help="a built kiln command, for a machine without Go")
    add("--mode", choices=["forward", "train"], help="time one mode only")
    add("--dtype", choices=peers.DTYPES, default="f64")
    add("--threads", type=int, default=os.cpu_count())
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.5, help="spent timing each side in each round")
    options = parser.parse_args()
    torch_setup.configure(options.threads, keep_freed_memory=True)
    networks = {file.stem: Network(**json.loads(file.read_text())) for file in options.files}
    with tempfile.TemporaryDirectory() as folder:
        compare = compare_paths if options.paths else compare_times
        compare(Kiln(Path(folder), options), networks or dict(generated()), options)


if __name__ == "__main__":
    main()
