"""The peers must do the same work as Kiln: python -m unittest discover bench"""

import sys
import unittest
from pathlib import Path

import torch
import torch_mamba

sys.path.append(str(Path(__file__).resolve().parent.parent / "scripts"))

import ssm_reference


class LossTest(unittest.TestCase):
    def test_every_tuning_matches_the_reference(self) -> None:
        mixer = dict(layer="Mamba2", d_state=5, headdim=4)
        config = dict(d_model=8, n_layer=2, vocab_size=32, ssm_cfg=mixer)
        weights = ssm_reference.random_checkpoint(config, seed=0)
        tokens = torch.randint(32, (2, 38), generator=torch.Generator().manual_seed(0))
        logits = ssm_reference.logits(config, weights, tokens[:, :-1])
        want = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        single = {name: t.float() for name, t in weights.items()}
        for tuning in torch_mamba.Tuning(8), torch_mamba.Tuning(37, True), torch_mamba.Tuning(64, True):
            torch.testing.assert_close(torch_mamba.language_model_loss(single, tokens, tuning), want.float())
