"""The bounds of derivatives, where a Python number decides which side of a jump they are on."""

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.calls import Call
from torchstone.core.arrays import array
from torchstone.operators.families import catalogue
from torchstone.operators.gradients.gradient_oracles import backward


@pytest.mark.parametrize(
    ("dtype", "allowed"), [(torch.float32, [True, True, False]), (torch.float64, [True, False, False])]
)
def test_a_number_may_be_rounded_to_the_accumulation_type(dtype, allowed):
    """1e-9 lies above its float32, so the last elements tie with the bound only once that is rounded."""
    x = array([1e6, 2.0, *np.full(200, 1e-9, np.float32)], dtype)
    (derived,) = backward(catalogue()["clamp_min"].bind(Call("", x, 1e-9)))
    (incoming,), (expected,) = derived.args[2], derived.expected.outputs
    results = [incoming.data * (np.arange(x.size) < passed) for passed in (2, x.size, 1)]
    assert [not compare(array(result, dtype), expected) for result in results] == allowed
