"""The reductions and order statistics."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    TAILS,
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    with_special_values,
)
from torchstone.operators.reductions import line_contents as contents
from torchstone.operators.reductions import special_lines as special
from torchstone.operators.reductions.reduction_family import Along, Reach

ONE: Sequence[Reach] = ("one",)
WHOLE: Sequence[Reach] = ("whole",)
WHOLE_OR_ONE: Sequence[Reach] = ("whole", "one")
ALL_KEPT = {"dim": None, "keepdim": True}
NO_DIMS = {"dim": ()}
ORDERS = (2, 1, math.inf, 3.0, 0, -math.inf, 0.5, -1.5)


def inexact_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    return (torch.complex64, torch.complex128) if dtype.is_complex else dtypes.FLOATS


def any_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    integers = () if dtype.is_complex else (torch.int64, torch.int32, torch.int8, torch.uint8)
    return (*inexact_casts(dtype), *integers)


def wider_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    return [target for target in inexact_casts(dtype) if torch.promote_types(dtype, target) == target]


def _with_nans(draw: Draw, size: contents.Size, dtype: torch.dtype, fill: contents.Fill) -> Data:
    data = fill(draw, size, dtype)
    gaps = draw.mask(size, 0.15).data & (np.arange(size[1]) < size[1] - 1)
    return np.where(gaps, np.nan, data) if dtypes.is_inexact(dtype) else data


def skipping_nan(family: Along) -> Along:
    """The same operator with NaN in its ordinary operands."""
    plain = family.contents
    typical, sharp = (partial(_with_nans, fill=fill) for fill in (plain.typical, plain.sharp))
    return replace(family, contents=replace(plain, typical=typical, sharp=sharp, background=plain.typical))


def masked(family: Along, **changes: Any) -> Along:
    """The counterpart in `torch.masked`, which Python composes of plain operators."""
    plain: dict[str, Any] = {"further": (), "invalid": (), "refused_dtypes": (), "outs": 0}
    return replace(family, **(plain | changes), masked=True, derived=True)


SUM = Along(contents.TERMS, further=(ALL_KEPT, NO_DIMS), casts=any_casts)
replace(
    SUM,
    casts=lambda dtype: (
        *any_casts(dtype),
        torch.bool,
        *(() if dtypes.is_inexact(dtype) else (torch.complex64,)),
    ),
    outs=1,
    long_in=(torch.float32, torch.int32),
).register("sum")
skipping_nan(SUM).register("nansum")
masked(SUM).register("masked.sum")

MEAN = replace(SUM, casts=inexact_casts, invalid=[{"dtype": torch.int64}], refused_dtypes=[torch.int64])
MEAN.register("mean")
skipping_nan(replace(MEAN, derived=True)).register("nanmean")
masked(MEAN).register("masked.mean")

PROD = Along(contents.FACTORS, WHOLE_OR_ONE, casts=any_casts, outs=1)
PROD.register("prod")
masked(PROD, reach=SUM.reach, casts=inexact_casts).register("masked.prod")

Along(contents.ALL, further=(ALL_KEPT, NO_DIMS)).register("all")
Along(contents.ANY, further=(ALL_KEPT, NO_DIMS)).register("any")
Along(contents.COUNTS, keepdim=False, further=[NO_DIMS]).register("count_nonzero")
Along(contents.BITS, empty="error", undefined=["nan"], invalid=[{"mode": 1}]).register("hash_tensor")

for _name, _contents in (("max", contents.HIGHEST), ("min", contents.LOWEST)):
    _extreme = Along(_contents, empty="error", refused_dtypes=[torch.complex64])
    _place = replace(_extreme, reach=WHOLE_OR_ONE, further=[ALL_KEPT])
    replace(_extreme, further=({"keepdim": True}, NO_DIMS)).register(f"a{_name}")
    replace(_extreme, reach=WHOLE).register(f"{_name}.reduction_no_dim")
    replace(_extreme, reach=ONE).register(f"{_name}.reduction_with_dim")
    _place.register(f"arg{_name}")
    masked(_extreme).register(f"masked.a{_name}")
    masked(_place).register(f"masked.arg{_name}")
Along(contents.HIGHEST, WHOLE_OR_ONE, empty="error", further=[ALL_KEPT]).register("aminmax")

# A kernel that ignores a stride of 0 must stay within the guarded storage, to fail the same way each time.
MEDIAN = Along(contents.MIDDLE, WHOLE_OR_ONE, empty="unspecified", outs=2, typical_length=23)
MEDIAN.register("median")
skipping_nan(MEDIAN).register("nanmedian")
masked(MEDIAN, reach=ONE, typical_length=37).register("masked.median")
Along(contents.VOTES, ONE, empty="error", undefined=["nan"], batched_in=()).register("mode")


def _rank(x: Array, length: int, draw: Draw) -> tuple[int]:
    """Mostly the middle, where the contents make every element count."""
    middle = (length + 1) // 2
    choices = (middle, middle, middle, 1, length, length // 3 + 1)
    return (max(choices[int(draw.rng("rank", x.shape).integers(len(choices)))], 1),)


Along(contents.MIDDLE, ONE, others=_rank, empty="error").register("kthvalue")


@calls("errors", "kthvalue")
def _ranks_outside(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for k in (-1, 0, 6):
        yield Call(f"k={k}", draw.ordinary((7, 5), dtype), k)


@calls("values", "kthvalue")
def _every_rank(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 9), dtype)
    if dtype.is_floating_point:
        x = draw.sprinkled(x, (math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0), 0.5)
    for k in range(1, 10):
        yield Call(f"k={k}", x, k)


_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")
QUANTILE = Along(
    contents.MIDDLE,
    WHOLE_OR_ONE,
    options=[
        {"q": q, "interpolation": how}
        for q, how in zip((0.5, 0.3, 0.55, 0.9, 0.2), _INTERPOLATIONS, strict=True)
    ],
    further=[ALL_KEPT, {"q": 0.0}, {"q": 1.0}],
    invalid=[{"q": -0.01}, {"q": 1.01}, {"interpolation": "cubic"}],
    refused_dtypes=[torch.int64],
    empty="refused",
    # PyTorch refuses more than 2^24 elements.
    batched_in=(),
    long_in=(),
)
QUANTILE.register("quantile")
skipping_nan(QUANTILE).register("nanquantile")


@calls("typical", "quantile", "nanquantile")
def _several_levels(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = array(contents.distinct(draw, (15, 11), dtype).reshape(3, 5, 11), dtype, broadcastable=True)
    levels = array([0.77, 0.13, 0.52, 0.96], dtype, broadcastable=True)
    yield Call("levels", x, levels, dim=-1)
    yield Call("levels+keepdim", x, levels, dim=1, keepdim=True, interpolation="midpoint")


@calls("arguments", "quantile", "nanquantile")
def _levels_on_ranks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Levels that fall exactly on an element, or halfway between two."""
    x = array(contents.distinct(draw, (3, 9), dtype), dtype, broadcastable=True)
    for how in _INTERPOLATIONS[1:4]:
        yield Call(f"sixteenths+{how}", x, array(np.arange(17) / 16, dtype), dim=1, interpolation=how)
    yield Call("level=0-dim", x, array(0.3, dtype), dim=1)


VARIANCE = Along(
    contents.SPREAD,
    options=[{}, {"correction": 0}, {"correction": 0.5}],
    further=[
        ALL_KEPT,
        {"dim": 1, "unbiased": True},
        {"dim": 2, "unbiased": False},
        *({"dim": 0, "correction": n} for n in (2, -2)),
    ],
    refused_dtypes=[torch.int64],
    long_in=(),  # a running mean may round at every element, so no bound there says anything
)
_NAMES = ("var", "std", "var_mean", "std_mean")
VARIANCE.register(*_NAMES[:2])
# Gradients are taken of these calls, and a variance of 0 / 0 would spoil that of the mean.
replace(VARIANCE, shortest=2).register(*_NAMES[2:])
Along(
    contents.SPREAD,
    WHOLE,
    options=[{"unbiased": True}, {"unbiased": False}],
    derived=True,
    refused_dtypes=[torch.int64],
).register(*(f"{name}.unbiased" for name in _NAMES))
masked(VARIANCE).register("masked.var", "masked.std")


@calls("values", *_NAMES, variants=False)
def _no_freedom(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for length, correction in ((0, 0), (0, 1), (1, 0), (1, 1), (3, 3), (3, 4)):
        x = draw.ordinary((5, length), dtype)
        yield Call(f"5x{length}+correction={correction}", x, 1, correction=correction)


LOGSUMEXP = Along(contents.LOGITS, ("one", "several"))
LOGSUMEXP.register("logsumexp")
masked(LOGSUMEXP, reach=SUM.reach).register("masked.logsumexp")

NORM = Along(
    contents.SPREAD,
    options=[{"ord": p} for p in ORDERS],
    further=[ALL_KEPT],
    casts=wider_casts,
    typical_cast=False,  # PyTorch's forward-mode formula, which all backends share, ignores it
    invalid=[{"dtype": torch.float16}, {"dtype": torch.complex64}],
    refused_dtypes=[torch.int64],
)
NORM.register("linalg.vector_norm")
# A negative order would count the zeros that stand for excluded elements.
masked(NORM, options=NORM.options[:-1]).register("masked.norm")
_SPELLING = replace(NORM, derived=True)
replace(_SPELLING, options=[{"p": p} for p in ORDERS if math.isfinite(p)]).register("norm")
replace(_SPELLING, options=[{"p": math.inf}, {"p": -math.inf}], empty="error").register("norm.inf")
replace(_SPELLING, options=[{"p": "fro"}, {}], reach=WHOLE_OR_ONE, further=[{"dim": (0, 2)}]).register(
    "norm.fro"
)


def _nearby(x: Array, length: int, draw: Draw) -> tuple[Array]:
    return (draw.magnitudes(x.shape, x.dtype, -7, -5),)


Along(
    contents.SPREAD,
    WHOLE,
    options=[{"p": p} for p in ORDERS if p],  # with 0, PyTorch's backward formula raises on any device
    others=_nearby,
    derived=True,
).register("dist")


@calls("arguments", "dist")
def _unlike_operands(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 1, 7), dtype)
    yield Call("broadcast", x, draw.ordinary((5, 1), dtype))
    yield Call("0-dim", draw.ordinary((), dtype), x, 1)
    yield Call("with-float32", x, draw.ordinary(7, torch.float32), 3)


@calls("values", "dist")
def _special_in_other(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(37, dtype)
    yield Call("p=0", x, draw.sprinkled(x, [5], share=0.5), 0)
    yield Call("same", x, x.with_values(x.data))
    yield Call("close", x, x.with_values(x.data * (1 + 4 * dtypes.format_of(dtype).eps)))
    yield from with_special_values(Call("pair", x, draw.ordinary(37, dtype)), draw, ("nan", "inf"))


@calls("typical", "norm.nuc")
def _matrices(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("batch", draw.ordinary((3, 5, 2, 7), dtype), "nuc", (1, 3))
    yield Call("matrix", draw.ordinary((7, 5), dtype), "nuc")
    yield Call("keepdim", draw.ordinary((5, 3, 7), dtype), "nuc", (-1, 0), True)


@calls("sizes", "norm.nuc")
def _matrix_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for height, width in ((0, 3), (1, 1), (1, 9), (9, 1), (33, 31), (3, 257), (257, 3)):
        yield Call(f"{height}x{width}", draw.ordinary((height, width), dtype), "nuc")


@calls("errors", "norm.nuc")
def _not_matrices(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("vector", draw.ordinary(5, dtype), "nuc")
    yield Call("dim=1_1", draw.ordinary((3, 5), dtype), "nuc", (1, 1))


def _with_diagonal(shape: tuple[int, int], fill: contents.Fill, dtype: torch.dtype, draw: Draw) -> Call:
    data = draw.ordinary(shape, dtype).data.copy()
    if all(shape):
        data[np.diag_indices(min(shape))] = fill(draw, (1, min(shape)), dtype)[0]
    return Call("{}x{}".format(*shape), array(data, dtype, broadcastable=True))


@calls("typical", "trace")
def _traces(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in ((7, 11), (11, 3), (13, 13)):
        yield _with_diagonal(shape, contents.TERMS.typical, dtype, draw)


@calls("sizes", "trace")
def _trace_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in ((0, 0), (0, 3), (2, 65537), (65537, 2), (513, 513), *((n, n + n % 3) for n in TAILS)):
        yield _with_diagonal(shape, contents.TERMS.sharp, dtype, draw)


@calls("values", "trace")
def _trace_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Each class on the diagonal, and off it, where it must not matter."""
    x = draw.ordinary((9, 9), dtype)
    for name, pair in special.planted_values(dtype).items():
        for place, columns in (("on", (0, 8)), ("off", (1, 7))):
            data = x.data.copy()
            data[(0, 8), columns] = pair
            yield Call(f"{name}+{place}", x.with_values(data))
    for name, rows in special.filled(draw, 1, dtype):
        yield Call(name, x.with_values(np.diag(dtypes.convert(rows[0, 49:82], dtype))))


@calls("errors", "trace")
def _trace_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape in ((), (3,), (3, 3, 3)):
        yield Call(f"rank={len(shape)}", draw.ordinary(shape, dtype))
