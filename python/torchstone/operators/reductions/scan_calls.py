"""Scans, softmax, and the other operators whose result has the shape of the operand."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    old_describe,
    with_special_values,
)
from torchstone.operators.reductions import line_contents as contents
from torchstone.operators.reductions.reduction_calls import ONE, any_casts, inexact_casts, masked
from torchstone.operators.reductions.reduction_family import Along

_scan = partial(Along, reach=ONE, keepdim=False)

CUMSUM = _scan(contents.STEPS, casts=any_casts, long_in=(torch.float32, torch.int32))
CUMPROD = _scan(contents.FACTORS, casts=any_casts, long_in=(torch.int32,))
CUMSUM.register("cumsum")
CUMPROD.register("cumprod")
masked(CUMSUM).register("masked.cumsum")
masked(CUMPROD).register("masked.cumprod")
_scan(contents.RUNNING_LOGITS).register("logcumsumexp")
old_describe(
    "logcumsumexp",
    without=dict.fromkeys(
        ("backward-sizes", "backward-large"),
        "its backward subtracts two such scans, which cancel more as the line grows",
    ),
)

# Bool has ties in every line, so its indices are not unique.
_UNTIED = (*dtypes.INTEGERS, *dtypes.FLOATS)
_scan(contents.RISING, batched_in=_UNTIED).register("cummax")
_scan(contents.FALLING, batched_in=_UNTIED).register("cummin")


@calls("values", "cumsum", dtypes=dtypes.HALVES)
def _counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """One 16-bit accumulator stops counting at 256 or 2048."""
    yield Call("count", array(np.ones(4 * 2 ** dtypes.format_of(dtype).digits + 1), dtype), 0)


@calls("typical", "cumprod", "prod", dtypes=dtypes.INEXACT)
def _zero_factors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Backward cannot divide by a zero factor, so it takes another path: lines with none, one and two."""
    data = contents.FACTORS.typical(draw, (6, 5), dtype)
    data[(1, 2, 3, 4, 4), (0, 2, 4, 1, 3)] = 0
    yield Call("zeros", array(data, dtype, broadcastable=True), 1)
    yield Call("zeros+outer", array(data.T.copy(), dtype, broadcastable=True), 0)


def _float_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    return () if dtype.is_complex else inexact_casts(dtype)


SOFTMAX = _scan(contents.LOGITS, casts=_float_casts, refused_dtypes=[torch.int64])
SOFTMIN = replace(SOFTMAX, contents=contents.COSTS, derived=True)
_SAFE = "torch.ops.aten._safe_softmax.default"
SOFTMAX.register("softmax", "log_softmax")
SOFTMIN.register("nn.functional.softmin")
masked(SOFTMAX).register("masked.softmax", "masked.log_softmax")
masked(SOFTMIN).register("masked.softmin")
for _family, _names in (
    (SOFTMAX, ("softmax.with_dtype", "log_softmax.with_dtype")),
    (SOFTMIN, ("nn.functional.softmin.with_dtype",)),
):
    replace(
        _family, always=lambda dtype: {"dtype": _working_type(dtype)}, derived=True, refused_dtypes=()
    ).register(*_names)
replace(
    SOFTMAX,
    always=lambda dtype: {} if dtype.is_floating_point else {"dtype": torch.float32},
    derived=True,
    refused_dtypes=(),
    casts=lambda dtype: (),
).register(_SAFE)


@calls("values", _SAFE, dtypes=dtypes.FLOATS)
def _safe_casts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """No gradient is taken of this axis. With `dtype=`, PyTorch's formula hands a kernel mixed dtypes."""
    for target in dtypes.FLOATS:
        yield Call(f"dtype={target}", draw.integers((5, 37), dtype), 1, dtype=target)


def _working_type(dtype: torch.dtype) -> torch.dtype:
    """Float16 to float32 has a kernel of its own on CUDA."""
    return torch.float64 if dtypes.real_of(dtype).itemsize > 2 else torch.float32


@calls("typical", "softmax", "log_softmax", _SAFE, dtypes=dtypes.FLOATS, variants=False)
def _attention_scores(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Scores under a causal mask."""
    scores = np.where(np.tri(7, 11, 2, np.bool_), draw.ordinary((3, 7, 11), dtype, -1, 1).data, -math.inf)
    yield Call("causal", array(scores, dtype, broadcastable=True), -1)


def _probabilities(grad: Array, length: int, draw: Draw) -> tuple[Array]:
    """Positive, and about 1 in sum."""
    scale = 2.0 ** -min(length.bit_length(), 12)
    return (draw.ordinary(grad.shape, grad.dtype, scale, 2 * scale),)


_scan(
    contents.SPREAD, others=_probabilities, always=lambda dtype: {"input_dtype": dtype}, long_in=()
).register("_softmax_backward_data")


@calls("values", "_softmax_backward_data")
def _special_probabilities(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    grad = replace(draw.ordinary((5, 37), dtype), broadcastable=False)
    call = Call("output", grad, *_probabilities(grad, 37, draw), 1, dtype)
    return with_special_values(call, draw, ("zero", "one", "subnormal", "nan"))


_ORDERS = (2.0, 1.0, math.inf, 3.0, 0.5)
Along(
    contents.SPREAD,
    ("one", "several"),
    keepdim=False,
    options=[*({"p": p} for p in _ORDERS[:4]), {"eps": 7.3}],
    further=[{"p": 0.5}],
    refused_dtypes=[torch.int64],
    derived=True,
).register("nn.functional.normalize")
masked(
    _scan(contents.SPREAD, options=[*({"ord": p} for p in _ORDERS[:3]), {"ord": 2.0, "eps": 7.3}])
).register("masked.normalize")
_scan(
    contents.UNEQUAL,
    options=[
        {"p": p, "maxnorm": limit} for p, limit in zip(_ORDERS, (1.7, 9.1, 0.6, 0.9, 40.3), strict=True)
    ],
    further=[{"dim": 1, "maxnorm": 0.0}, {"dim": 1, "maxnorm": 1e4}],
    invalid=[{"p": 0}, {"p": -1}, {"maxnorm": -1.0}],
    refused_dtypes=[torch.int64],
    across=True,
    derived=True,
).register("renorm")
