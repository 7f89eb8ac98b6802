"""The sweep's rows for layers, as bench/sweep/layers.go has them."""

import torch
from sweep_cases import Row

FAMILIES: dict[str, dict[str, Row]] = {
    "linear": {
        "Linear": Row(
            lambda d: [d.normal(d.pick(4, 64, 512), d.pick(16, 256, 512))],
            lambda x: torch.nn.Linear(x.size(1), x.size(1), dtype=x.dtype),
            same_values=False,
        ),
    },
}
