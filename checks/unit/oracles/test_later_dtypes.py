"""The spaces of operators in dtypes that they gained after the torch of these checks."""

import math

import numpy as np
import pytest
import torch

from torchstone.core import dtypes
from torchstone.operators import catalogue, reference
from torchstone.operators.combinations import Combinations


def test_a_complex_range_has_real_steps():
    calls = list(Combinations(catalogue()["arange"], torch.complex64).covering())
    assert any(isinstance(call.args[2], float) for call in calls)
    for call in calls:
        start, end, step = call.args
        wanted = start + step * np.arange(math.ceil((end - start) / step))
        assert np.allclose(reference(call).result.values, wanted)


@pytest.mark.parametrize("dtype", dtypes.FLOAT8, ids=str)
def test_padding_fills_with_an_infinity_only_where_the_dtype_has_one(dtype):
    calls = Combinations(catalogue()["nn.functional.pad.constant"], dtype).covering()
    fills = {call.args[3] for call in calls if len(call.args) > 3}
    assert (-math.inf in fills) == bool(torch.tensor(-math.inf).to(dtype).float().isinf())
