"""Modules train with their dropout on. Any random stream is legal."""

import torch

from torchstone.judge import Capability, dtypes, each
from torchstone.support.training.dropout import expect_dropout
from torchstone.support.training.dropout_scenarios import SCENARIOS, scenarios


@each(lambda: SCENARIOS, [torch.float32, *dtypes.HALVES], needs=[Capability.MODULES])
def test_dropout(subject, dtype, expect):
    """Masks are independent, have the right rate, and repeat only after the same seed.

    Outputs and gradients are those of the CPU in float64 with the same masks. With p = 1 everything is
    dropped; with p = 0 or in evaluation, nothing.
    """
    for scenario in scenarios(subject, dtype):
        expect_dropout(expect, scenario, dtype)
