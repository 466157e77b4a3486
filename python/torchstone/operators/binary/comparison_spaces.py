"""The space of comparisons of whole tensors."""

import math

import numpy as np
import torch

from torchstone.operators import Call, Draw, Operator, Pick, space
from torchstone.operators.binary.comparison_calls import WholeComparison
from torchstone.operators.elementwise.elementwise_family import Options
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES
from torchstone.operators.elementwise.shape_factors import pick_shape

_TOLERANCES: Options = {
    "default": {},
    "equal_nan": {"equal_nan": True},
    "tight": {"rtol": 0.02, "atol": 0.4},
    "loose": {"atol": 7.5},
}


@space(WholeComparison, values=SPECIAL_VALUES)
def whole_comparison(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """At most one element differs, so the result depends on each."""
    shape = pick_shape(pick)
    other = draw.integers(
        pick.broadcast("other", shape, scalar=False) if op.name == "allclose" else shape, dtype
    )
    data = np.broadcast_to(other.data, shape).flatten()
    size = math.prod(shape)
    places = {"nowhere": None, "last": -1, "first": 0, "anywhere": int(draw.rng("place").random() * size)}
    if (place := pick.choice("differs", places)) is not None and size:
        data[place] = data[place] == 0
    keywords = pick.choice("tolerances", _TOLERANCES) if op.name == "allclose" else {}
    return pick.call(other.with_values(data.reshape(shape)), other, **keywords)
