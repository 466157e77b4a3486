"""The spaces of random operators and dropouts."""

from functools import cache
from typing import cast

import numpy as np
import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, space
from torchstone.operators.elementwise.elementwise_family import Operand
from torchstone.operators.elementwise.operand_choices import ordinary, pick_roles, shape_of
from torchstone.operators.elementwise.periodic import repeating
from torchstone.operators.elementwise.shape_factors import pick_shape, pick_sizes
from torchstone.operators.random.noiseless_calls import DropoutBackward, DropoutInEvaluation
from torchstone.operators.random.random_calls import Dropout, Multinomial, Rrelu, Sampler

_ANY = Operand()
#: The ranks that a dropout of whole channels takes.
_CHANNEL_RANKS = {"dropout2d": (4, 3), "dropout3d": (5, 4), "feature_alpha_dropout": (4, 2, 3, 5)}


def _cost(count: float) -> float:
    """The ranks of a result are sorted and tested."""
    return count + 11 * max(count - 4000, 0)


@cache
def _parameter_sets(op: Operator, dtype: torch.dtype) -> list[str]:
    return [call.label for call in cast(Sampler, op.family).calls_of_shape(dtype, Draw(""), (1,))]


@space(Sampler)
def sampler(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, label = pick_shape(pick, _cost), pick.choice("parameters", _parameter_sets(op, dtype))
    return next(x for x in cast(Sampler, op.family).calls_of_shape(dtype, draw, shape) if x.label == label)


@space("normal")
def normal(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Means lie many deviations apart, so one that is read from the wrong place shows."""
    if op.full_name != "normal" or not pick.flag("broadcast"):
        return sampler(op, dtype, pick, draw)
    shape = pick_shape(pick, _cost)
    means, deviations = (shape_of(role, shape) for role in pick_roles(pick, (_ANY, Operand(0)), len(shape)))
    std = draw.magnitudes(deviations, dtype, -2, 2, signed=False)
    return pick.call(draw.ordinary(means, dtype, -24, 24), std)


@space(Dropout, DropoutInEvaluation, corners=16)
def dropout(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    if ranks := _CHANNEL_RANKS.get(op.name.removeprefix("nn.functional.")):
        batch = pick.batch("batch", [rank - 1 for rank in ranks])
        others, channels = pick_sizes(pick, batch, Dim("channels", least=1), _cost)
        place = 0 if op.name.endswith("3d") and len(others) == 3 else 1
        shape = (*others[:place], channels, *others[place:])
    else:
        shape = pick_shape(pick, _cost)
    x = ordinary(_ANY, draw, shape, dtype)
    if isinstance(op.family, DropoutInEvaluation):
        return pick.call(x, p=pick.detail("p", (0.3, 1.0, 0.0)), training=False)
    p = pick.among("p", {"usual": (0.3, 0.1, 0.5), "rare": (0.9, 0.02), "certain": (1.0, 0.0, "evaluating")})
    return pick.call(x, p=0.3, training=False) if p == "evaluating" else pick.call(x, p=p, training=True)


@space(Rrelu)
def rrelu(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x = ordinary(Operand(-6, 2), draw, pick_shape(pick, _cost), dtype)
    ends = {"default": {}, "apart": {"lower": 0.25, "upper": 0.875}, "equal": {"lower": 0.3, "upper": 0.3}}
    return pick.call(x, **pick.choice("slopes", ends), training=pick.choice("training", (True, False)))


@space(DropoutBackward, values=("nan", "inf"))
def dropout_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape = pick_shape(pick)
    scale = pick.among("scale", {"usual": (1.7, 1 / 0.9), "edge": (1.0, 0.0, 2.0)})
    return pick.call(ordinary(_ANY, draw, shape, dtype), repeating(shape, draw.mask), scale)


def _weights(pick: Pick, draw: Draw, shape: Shape, dtype: torch.dtype) -> tuple[Array, int]:
    """And how many in each row are above 0. They stay few, so that a sum in the dtype tells them apart."""
    rows, categories = shape
    kept = min(categories, pick.choice("weighty", {"some": 9, "one": 1, "many": 48}))
    rng, data = draw.rng("weights"), np.zeros(shape)
    # Evenly spaced from a place of each row's own. The first row has the last category.
    starts = rng.integers(categories, size=(rows, 1))
    starts[:1] = categories - 1
    places = (starts + np.arange(kept) * categories // kept) % categories
    np.put_along_axis(data, places, draw.ordinary((rows, kept), dtype, 0.25, 3).data, 1)
    if pick.flag("normalized"):
        data /= data.sum(1, keepdims=True)
    return array(data, dtype), kept


@space(Multinomial, corners=48)
def multinomial(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    replacement, is_vector = pick.flag("replacement"), pick.flag("vector")

    def cost(rows: int, categories: int, samples: int) -> float:
        return rows * (categories * (3 if replacement else 8) + 12 * samples)

    rows, categories, samples = pick.sizes(
        Dim("rows", 1, 1) if is_vector else "rows",
        Dim("categories", least=1),
        Dim("samples", least=1) if replacement else Dim("samples", 1, 48),
        cost=cost,
    )
    weights, kept = _weights(pick, draw, (rows, categories), dtype)
    weights = weights.with_values(weights.data[0]) if is_vector else weights
    return pick.call(weights, samples if replacement else min(samples, kept), replacement=replacement)
