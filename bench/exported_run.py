"""What `kiln train --export` writes, for PyTorch to repeat the run."""

import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor


class ExportedRun:
    """The initial weights, the batches [steps, batch, length + 1] and the optimiser's settings."""

    def __init__(self, path: Path) -> None:
        with safe_open(path, "pt") as file:
            self.recipe = json.loads(file.metadata()["recipe"])
        self.weights = load_file(path)
        self.batches = self.weights.pop("batches").long()

    def optimizer(self, weights: Collection[Tensor]) -> torch.optim.AdamW:
        """Its rates are tensors, which a captured graph reads anew at each step."""
        device, r = next(iter(weights)).device, self.recipe
        groups: list[dict[str, Any]] = [
            {"params": [t for t in weights if t.dim() > 1], "weight_decay": r["weight_decay"]},
            {"params": [t for t in weights if t.dim() == 1], "weight_decay": 0},
        ]
        rate = torch.zeros((), device=device)
        return torch.optim.AdamW(groups, rate, r["betas"], fused=True, capturable=device.type == "cuda")

    def set_rate(self, optimizer: torch.optim.AdamW, step: int) -> None:
        warmup, floor = self.recipe["warmup"], self.recipe["floor"]
        progress = (step - warmup) / max(1, len(self.batches) - warmup)
        decayed = floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
        factor = (step + 1) / warmup if step < warmup else decayed
        for group in optimizer.param_groups:
            group["lr"].fill_(self.recipe["rate"] * factor)

    def descend(self, optimizer: torch.optim.AdamW, loss: Tensor) -> Tensor:
        """Takes one step, and returns the loss without waiting for it."""
        loss.backward()
        weights = [t for group in optimizer.param_groups for t in group["params"]]
        torch.nn.utils.clip_grad_norm_(weights, self.recipe["max_grad_norm"], foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()
