"""Sums, products, extremes and their scans; order statistics; variances."""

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
    Data,
    Draw,
    Family,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    extra_calls,
    layouts,
    leave_out,
    sizes,
)
from torchstone.operators.reductions import line_contents, special_lines
from torchstone.operators.reductions.line_contents import Fill, Size
from torchstone.operators.reductions.reduction_family import NO_NAN, NO_ROWS, ReductionSpec, float_casts, scan

_ALL_KEPT = {"dim": None, "keepdim": True}
_NO_DIMS = {"dim": ()}


def _any_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    integers = () if dtype.is_complex else (torch.int64, torch.int32, torch.int8, torch.uint8)
    return (*float_casts(dtype), *integers)


def _sum_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    targets = (*_any_casts(dtype), torch.bool)
    return targets if dtypes.is_inexact(dtype) else (*targets, torch.complex64)


def _with_nans(draw: Draw, size: Size, dtype: torch.dtype, fill: Fill) -> Data:
    data = fill(draw, size, dtype)
    gaps = draw.mask(size, 0.15).data & (np.arange(size[1]) < size[1] - 1)
    return np.where(gaps, np.nan, data) if dtypes.is_inexact(dtype) else data


def _skipping_nan(spec: ReductionSpec) -> ReductionSpec:
    """The same operator with NaN in its ordinary operands."""
    plain = spec.contents
    typical, sensitive = (partial(_with_nans, fill=fill) for fill in (plain.typical, plain.sensitive))
    contents = replace(
        plain, typical=typical, sensitive=sensitive, background=plain.typical, without_nan=plain
    )
    return replace(spec, contents=contents)


_SUM = ReductionSpec(line_contents.TERMS, more_options=[_ALL_KEPT, _NO_DIMS], casts=_any_casts)
replace(_SUM, casts=_sum_casts, out_count=1, long_in=[torch.float32, torch.int32]).register("sum")
_skipping_nan(_SUM).register("nansum")
_SUM.masked().register("masked.sum")

_MEAN = replace(_SUM, casts=float_casts, invalid=[{"dtype": torch.int64}], refused_dtypes=[torch.int64])
_MEAN.register("mean")
_skipping_nan(replace(_MEAN, is_composite=True)).register("nanmean")
_MEAN.masked().register("masked.mean")

_PROD = ReductionSpec(line_contents.FACTORS, ["whole", "one"], casts=_any_casts, out_count=1)
_PROD.register("prod")
_PROD.masked(dim_kinds=_SUM.dim_kinds, casts=float_casts).register("masked.prod")

scan(line_contents.STEPS, casts=_any_casts, long_in=[torch.float32, torch.int32]).register("cumsum")
scan(line_contents.FACTORS, casts=_any_casts, long_in=[torch.int32]).register("cumprod")
scan(line_contents.STEPS, casts=_any_casts).masked().register("masked.cumsum")
scan(line_contents.FACTORS, casts=_any_casts).masked().register("masked.cumprod")


@extra_calls("values", "cumsum")
def _counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if dtype in dtypes.HALVES:  # one 16-bit accumulator stops counting at 256 or 2048
        yield Call("count", array(np.ones(4 * 2 ** dtypes.format_of(dtype).digits + 1), dtype), 0)


@extra_calls("typical", "cumprod", "prod")
def _zero_factors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Backward cannot divide by a zero factor, so it takes another path: lines with none, one and two."""
    if dtypes.is_inexact(dtype):
        data = line_contents.FACTORS.typical(draw, (6, 5), dtype)
        data[(1, 2, 3, 4, 4), (0, 2, 4, 1, 3)] = 0
        yield Call("zeros", array(data, dtype, broadcastable=True), 1)
        yield Call("zeros+outer", array(data.T.copy(), dtype, broadcastable=True), 0)


ReductionSpec(line_contents.ALL, more_options=[_ALL_KEPT, _NO_DIMS]).register("all")
ReductionSpec(line_contents.ANY, more_options=[_ALL_KEPT, _NO_DIMS]).register("any")
ReductionSpec(line_contents.COUNTS, keepdim=False, more_options=[_NO_DIMS]).register("count_nonzero")
_HASH = ReductionSpec(line_contents.BITS, empty="error", invalid=[{"mode": 1}], omitted=[NO_NAN])
_HASH.register("hash_tensor")

for _name, _contents in (("max", line_contents.HIGHEST), ("min", line_contents.LOWEST)):
    _extreme = ReductionSpec(_contents, empty="error", refused_dtypes=[torch.complex64])
    _index = replace(_extreme, dim_kinds=["whole", "one"], more_options=[_ALL_KEPT])
    replace(_extreme, more_options=[{"keepdim": True}, _NO_DIMS]).register(f"a{_name}")
    replace(_extreme, dim_kinds=["whole"]).register(f"{_name}.reduction_no_dim")
    replace(_extreme, dim_kinds=["one"]).register(f"{_name}.reduction_with_dim")
    _index.register(f"arg{_name}")
    _extreme.masked().register(f"masked.a{_name}")
    _index.masked().register(f"masked.arg{_name}")
_AMINMAX = ReductionSpec(line_contents.HIGHEST, ["whole", "one"], empty="error", more_options=[_ALL_KEPT])
_AMINMAX.register("aminmax")

_TIES = Limitation("batched", "its lines have ties, and repeated rows need a unique result")
scan(line_contents.RISING, omitted=[replace(_TIES, only_in=[torch.bool])]).register("cummax")
scan(line_contents.FALLING, omitted=[replace(_TIES, only_in=[torch.bool])]).register("cummin")
ReductionSpec(line_contents.VOTES, ["one"], empty="error", omitted=[NO_NAN, _TIES]).register("mode")

_NO_MEDIAN = Limitation("sizes", "PyTorch does not define the result", part="empty lines")
_MEDIAN = ReductionSpec(line_contents.MIDDLE, ["whole", "one"], empty="unspecified", omitted=[_NO_MEDIAN])
# A kernel that ignores a stride of 0 must stay within the guarded storage, to fail the same way each time.
replace(_MEDIAN, out_count=2, typical_length=23).register("median")
_skipping_nan(replace(_MEDIAN, out_count=2, typical_length=23)).register("nanmedian")
_MEDIAN.masked(dim_kinds=["one"]).register("masked.median")


def _reads_past_the_storage(call: Call) -> bool:
    """The CPU reads a line of stride 0 as if it were contiguous. A short one stays within the guard."""
    x, dim = call.origin.args[0], call.origin.kwargs.get("dim")
    if dim is None or not x.ndim:
        return False
    return bool(x.shape[dim] > layouts.GUARD and not call.layout_of(x).strides(x.shape)[dim])


describe(Traits(fatal_on_cpu=_reads_past_the_storage), "median", "nanmedian", "masked.median")


def _rank(x: Array, length: int, draw: Draw) -> tuple[int]:
    """Mostly the middle, where the contents make every element count."""
    middle = (length + 1) // 2
    choices = (middle, middle, middle, 1, length, length // 3 + 1)
    return (max(choices[int(draw.rng("rank", x.shape).integers(len(choices)))], 1),)


ReductionSpec(line_contents.MIDDLE, ["one"], more_args=_rank, empty="error").register("kthvalue")


@extra_calls("errors", "kthvalue")
def _ranks_outside(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for k in (-1, 0, 6):
        yield Call(f"k={k}", draw.ordinary((7, 5), dtype), k)


@extra_calls("values", "kthvalue")
def _every_rank(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 9), dtype)
    if dtype.is_floating_point:
        x = draw.sprinkled(x, (math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0), 0.5)
    for k in range(1, 10):
        yield Call(f"k={k}", x, k)


_LEVELS = {"linear": 0.5, "lower": 0.3, "higher": 0.55, "nearest": 0.9, "midpoint": 0.2}
_QUANTILE = ReductionSpec(
    line_contents.MIDDLE,
    ["whole", "one"],
    options=[{"q": q, "interpolation": how} for how, q in _LEVELS.items()],
    more_options=[_ALL_KEPT, {"q": 0.0}, {"q": 1.0}],
    invalid=[{"q": -0.01}, {"q": 1.01}, {"interpolation": "cubic"}],
    refused_dtypes=[torch.int64],
    empty="refused",
    omitted=[Limitation("long", "PyTorch refuses over 2^24 elements")],
)
_QUANTILE.register("quantile")
_skipping_nan(_QUANTILE).register("nanquantile")
leave_out(Limitation("outliers", "it refuses NaN in some calls"), "quantile", "nanquantile")


@extra_calls("typical", "quantile", "nanquantile")
def _several_levels(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = array(line_contents.distinct(draw, (15, 11), dtype).reshape(3, 5, 11), dtype, broadcastable=True)
    levels = array([0.77, 0.13, 0.52, 0.96], dtype, broadcastable=True)
    yield Call("levels", x, levels, dim=-1)
    yield Call("levels+keepdim", x, levels, dim=1, keepdim=True, interpolation="midpoint")


@extra_calls("arguments", "quantile", "nanquantile")
def _levels_on_ranks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Levels that fall exactly on an element, or halfway between two."""
    x = array(line_contents.distinct(draw, (3, 9), dtype), dtype, broadcastable=True)
    for how in ("lower", "higher", "nearest"):
        yield Call(f"sixteenths+{how}", x, array(np.arange(17) / 16, dtype), dim=1, interpolation=how)
    yield Call("level=0-dim", x, array(0.3, dtype), dim=1)


_DRIFT = Limitation("long", "a running mean may round at every element, so no bound there says anything")
_SHORT = Limitation(
    ("sizes", "combinations"), "a variance of 0 / 0 would spoil the mean's gradient", part="lengths 0 and 1"
)
_MOMENT = ReductionSpec(line_contents.SPREAD, refused_dtypes=[torch.int64])
_VARIANCE = replace(
    _MOMENT,
    options=[{}, {"correction": 0}, {"correction": 0.5}],
    more_options=[
        _ALL_KEPT,
        {"dim": 1, "unbiased": True},
        {"dim": 2, "unbiased": False},
        *({"dim": 0, "correction": n} for n in (2, -2)),
    ],
)
replace(_VARIANCE, omitted=[_DRIFT]).register("var", "std")
replace(_VARIANCE, min_length=2, omitted=[_DRIFT, _SHORT]).register("var_mean", "std_mean")
_VARIANCE.masked(refused_dtypes=()).register("masked.var", "masked.std")
replace(
    _MOMENT, dim_kinds=["whole"], options=[{"unbiased": True}, {"unbiased": False}], is_composite=True
).register("var.unbiased", "std.unbiased", "var_mean.unbiased", "std_mean.unbiased")


@extra_calls("values", "var", "std", "var_mean", "std_mean")
def _no_freedom(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for length, correction in ((0, 0), (0, 1), (1, 0), (1, 1), (3, 3), (3, 4)):
        x = draw.ordinary((5, length), dtype)
        yield Call(f"5x{length}+correction={correction}", x, 1, correction=correction)


@extra_calls("values", "var", "std", "var_mean", "std_mean")
def _short_offset_lines(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A mean's error grows with the line. In short lines it leaves a spread of a few hundred last bits."""
    spreads = np.arange(1, 6)[:, None] * np.array([-60, 10, 50, -20, 70])
    for name, mean in (("last-bits", 1.0), ("far-below", max(-1e7, -dtypes.format_of(dtype).max / 1024))):
        x = array(mean + dtypes.ulp(mean, dtype) * spreads, dtype)
        yield Call(f"{name}+short+inner", x, 1)
        yield Call(f"{name}+short+outer", x.with_values(x.data.T.copy()), 0)
        yield Call(f"{name}+short+whole", x.with_values(x.data[0]))


@extra_calls("sizes", "var", "std", "var_mean", "std_mean")
def _long_unequal_lines(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Long lines of like contents have like spreads, and a mean that cancels."""
    if dtype in (torch.float32, *dtypes.HALVES):
        rows = (line_contents.SPREAD.sensitive(draw, (2, 65537), dtype) + 1 / 8) * np.array([[1], [-2]])
        yield Call("unequal+2x65537+dim=1", array(rows, dtype), 1)
        yield Call("unequal+65537x2+dim=0", array(rows.T.copy(), dtype), 0)
        yield Call("offset+65537", array(rows[0], dtype))


def _with_diagonal(shape: tuple[int, int], fill: Fill, dtype: torch.dtype, draw: Draw) -> Call:
    data = draw.ordinary(shape, dtype).data.copy()
    if all(shape):
        data[np.diag_indices(min(shape))] = fill(draw, (1, min(shape)), dtype)[0]
    return Call("{}x{}".format(*shape), array(data, dtype, broadcastable=True))


class Trace(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in ((7, 11), (11, 3), (13, 13)):
            yield _with_diagonal(shape, line_contents.TERMS.typical, dtype, draw)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        tails = ((n, n + n % 3) for n in sizes.TAILS)
        for shape in ((0, 0), (0, 3), (2, 65537), (65537, 2), (513, 513), *tails):
            yield _with_diagonal(shape, line_contents.TERMS.sensitive, dtype, draw)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each class on the diagonal, and off it, where it must not matter."""
        x = draw.ordinary((9, 9), dtype)
        for name, pair in special_lines.planted_values(dtype).items():
            for place, columns in (("on", (0, 8)), ("off", (1, 7))):
                data = x.data.copy()
                data[(0, 8), columns] = pair
                yield Call(f"{name}+{place}", x.with_values(data))
        for name, rows in special_lines.filled(draw, 1, dtype):
            yield Call(name, x.with_values(np.diag(dtypes.convert(rows[0, 49:82], dtype))))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in ((), (3,), (3, 3, 3)):
            yield Call(f"rank={len(shape)}", draw.ordinary(shape, dtype))


Trace().register("trace")
leave_out(NO_ROWS, "trace")
