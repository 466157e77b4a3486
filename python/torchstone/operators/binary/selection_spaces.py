"""The spaces of clamps and of selections by a mask."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from torchstone.operators import Array, Call, Draw, Operator, Pick, category, dtypes, result_type, space
from torchstone.operators.binary.binary_family import Binary, in_range
from torchstone.operators.elementwise.elementwise_family import Elementwise
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES
from torchstone.operators.elementwise.operand_choices import ordinary, pick_operands
from torchstone.operators.elementwise.shape_factors import pick_shape
from torchstone.operators.elementwise.smooth_operands import Smooth

_SIDES = {"clamp": ("both", "min", "max"), "clamp_min": ("min",), "clamp_max": ("max",)}
_LIMITS = {
    "apart": (1, 3),
    "from-0": (0, 2),
    "fractions": (-1.53, 2.03),
    "tiny": (1e-7, 1.0),
    "equal": (2, 2),
    "crossed": (3, 1),
    "infinite": (-math.inf, math.inf),
}


@space(*_SIDES, values=SPECIAL_VALUES, corners=16)
def clamp(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, family = pick_shape(pick), cast(Binary, op.family)
    side = pick.choice("bounds", _SIDES[op.name])
    names = ("min", "max") if side == "both" else (side,)
    if dtype != torch.bool and pick.flag("numbers"):
        limits = dict(zip(("min", "max"), pick.detail("limits", _LIMITS), strict=True))
        return pick.call(ordinary(Smooth(), draw, shape, dtype), **{name: limits[name] for name in names})
    if op.name == "clamp" and side != "both":
        family = replace(family, operands=(family.operands[0], family.operands[1 if side == "min" else 2]))
    (x, *bounds), _ = pick_operands(op, dtype, pick, draw, family, shape)
    return pick.call(x, **dict(zip(names, bounds, strict=True)))


def _pick_mask(pick: Pick, mask: Array) -> Array:
    """Kernels may skip a tile in which a mask is constant, as a causal or a padding mask mostly is."""
    pattern = pick.among("mask", {"random": ["random"], "runs": ["causal", "padding", "all", "none"]})
    if pattern == "random":
        return mask
    rows, columns = (1, 1, *mask.shape)[-2:]
    row, column = np.ogrid[:rows, :columns]
    patterns: dict[str, Any] = {
        "causal": column > row,
        "padding": column >= columns * 2 // 3,
        "all": True,
        "none": False,
    }
    values = np.broadcast_to(patterns[pattern], (*mask.shape[:-2], rows, columns))
    return mask.with_values(values.reshape(mask.shape).copy())


def _pick_fill(pick: Pick, dtype: torch.dtype) -> Any:
    """Attention fills with −inf, or with the least finite number."""
    fills: list[Any] = [77, 0, True, -7.3, -math.inf, -1e4, 1.5 - 7.3j]
    if dtype.is_floating_point:
        fills.append(-dtypes.format_of(dtype).max)
    fitting = (x for x in fills if category(result_type(x)) <= category(dtype) and in_range(x, dtype))
    return pick.detail("fill", {repr(x): x for x in fitting})


@space("masked_fill", values=SPECIAL_VALUES, corners=16)
def masked_fill(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    (x, mask), _ = pick_operands(op, dtype, pick, draw, cast(Elementwise, op.family), pick_shape(pick))
    mask = _pick_mask(pick, mask)
    kind = pick.among("filler", {"number": ["number"], "tensor": ["0d", "cpu"]})
    if kind == "number":
        return pick.call(x, mask, _pick_fill(pick, dtype))
    value = draw.ordinary((), dtype, 5, 9)
    return pick.call(x, mask, value.on_host() if kind == "cpu" else value)


@space("where", values=SPECIAL_VALUES, corners=24)
def where(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family = replace(cast(Binary, op.family), partners=Binary().partners)
    (x, mask, other), _ = pick_operands(op, dtype, pick, draw, family, pick_shape(pick))
    call = pick.call(x, _pick_mask(pick, mask), other)
    call.takes_out = isinstance(x, Array) and isinstance(other, Array)
    return call
