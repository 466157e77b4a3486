"""Operators on sampled series: differences, the trapezoidal rule, covariances and segments."""

from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    array,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
    with_special_values,
)
from torchstone.operators.reductions import line_contents, special_lines
from torchstone.operators.reductions.reduction_family import NO_ROWS, scan

_TRAPEZOIDS = ("trapezoid", "trapz", "cumulative_trapezoid")
_series = partial(scan, is_composite=True, min_length=1)

_series(
    line_contents.TERMS, options=[{}, {"n": 2}], more_options=[{"n": 0}, {"n": 7}], invalid=[{"n": -1}]
).register("diff")
_series(
    line_contents.SAMPLES, options=[{}, {"dx": 0.3}], more_options=[{"dx": -2}], refused_dtypes=[torch.bool]
).register(*_TRAPEZOIDS)
_series(
    line_contents.SAMPLES,
    options=[{}, {"spacing": 0.3}],
    more_options=[{}, {"edge_order": 2}, {"spacing": [0.5, -3.0], "dim": (2, 0), "edge_order": 2}],
    invalid=[{"edge_order": 0}, {"edge_order": 3}, {"spacing": [1.0, 2.0], "dim": (0,)}],
    min_length=2,
).register("gradient")


@extra_calls("sizes", "diff", *_TRAPEZOIDS)
def _empty_lines(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape, dim in (((0,), 0), ((3, 0), 1), ((2, 0, 3), 1)):
        yield Call(f"{'x'.join(map(str, shape))}+dim={dim}", draw.ordinary(shape, dtype), dim=dim)


@extra_calls("typical", "diff")
def _extended(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x, before, after = (draw.ordinary((3, length, 7), dtype) for length in (5, 2, 3))
    yield Call("prepend+append", x, 3, 1, before, after)
    yield Call("prepend", x, dim=-2, prepend=before)
    yield Call("append", x, dim=1, append=after)


def _coordinates(shape: tuple[int, ...], dtype: torch.dtype, draw: Draw) -> Array:
    """Rising unevenly along the last axis."""
    real = dtypes.real_of(dtype)
    return array(np.cumsum(draw.ordinary(shape, real, 1, 2).data, -1), real)


@extra_calls("typical", *_TRAPEZOIDS)
def _at_coordinates(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    y = draw.ordinary((3, 5, 7), dtype)
    yield Call("x=vector", y, _coordinates((5,), dtype, draw), dim=1)
    yield Call("x=full", y, _coordinates(y.shape, dtype, draw))
    yield Call("x=broadcast", y, _coordinates((5, 7), dtype, draw))


@extra_calls("typical", "gradient")
def _uneven(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    y = draw.ordinary((3, 5, 7), dtype)
    spacing = [_coordinates((length,), dtype, draw) for length in (7, 5)]
    for order in (1, 2):
        yield Call(f"coordinates+edge_order={order}", y, spacing=spacing, dim=(2, 1), edge_order=order)


@extra_calls("errors", "diff", "gradient", *_TRAPEZOIDS)
def _lengths_that_differ(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    other = draw.ordinary(4, dtype)
    keywords: dict[str, Any] = {"diff": {"prepend": other}, "gradient": {"spacing": [other], "dim": (1,)}}
    yield Call("mismatch", draw.ordinary((3, 5), dtype), **keywords.get(op.name, {"x": other}))


class Covariance(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("5x37", draw.ordinary((5, 37), dtype))
        x = draw.ordinary((3, 7), dtype)
        yield Call("3x7", x)
        if op.name == "cov":
            real = dtypes.real_of(dtype) if dtypes.is_inexact(dtype) else torch.float32
            counts, shares = draw.integers(7, torch.int64, 1, 4), draw.ordinary(7, real, 0.25, 2)
            yield Call("weights", x, correction=2, fweights=counts, aweights=shares)
            yield Call("fweights", x, fweights=counts)
            yield Call("aweights", x, aweights=shares)
            yield Call("vector", draw.ordinary(11, dtype), correction=0)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = (*sizes.TAILS[2::2], *sizes.MAIN_THRESHOLDS[2:])
        for shape in ((1, 5), (65, 5), (129, 3), *((3, n) for n in lengths)):
            data = line_contents.SPREAD.sensitive(draw, shape, dtype)
            yield Call("{}x{}".format(*shape), array(data, dtype, broadcastable=True))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = Call("5x9", draw.ordinary((5, 9), dtype))
        yield from with_special_values(call, draw, ("nan", "inf", "zero"))
        for name, rows in special_lines.filled(draw, 3, dtype):
            if name in ("ties", "negative", "rising", "large-mean", "past-2^24"):
                yield Call(name, array(rows[:, ::8], dtype, broadcastable=True))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rank=3", draw.ordinary((2, 3, 5), dtype))
        yield Call("bool", draw.mask((3, 5)))


Covariance().register("cov", "corrcoef")
leave_out(NO_ROWS, "cov", "corrcoef")
leave_out(Limitation("outliers", "it refuses NaN in some calls"), "cov")

SEGMENT_CONTENTS = {
    "sum": line_contents.STEPS,
    "max": line_contents.HIGHEST,
    "mean": line_contents.STEPS,
    "min": line_contents.LOWEST,
    "prod": line_contents.FACTORS,
}


def segmented(op: Operator, label: str, x: Array, reduce: str, lengths: Array, **keywords: Any) -> Call:
    """The segments are along the last dimension of `lengths`."""
    if op.full_name.endswith("lengths"):
        keywords["lengths"] = lengths
    else:
        ends = np.cumsum(lengths.data, -1)
        keywords["offsets"] = lengths.with_values(np.concatenate([0 * ends[..., :1], ends], -1))
    return Call(f"{label}+{reduce}", x, reduce, axis=lengths.ndim - 1, **keywords)


class SegmentReduce(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        each_row = array([[3, 1, 7], [0, 9, 2], [5, 6, 0]], torch.int64)
        for reduce, contents in SEGMENT_CONTENTS.items():
            data = contents.typical(draw, (15, 11), dtype).reshape(3, 5, 11).swapaxes(1, 2)
            x = array(data, dtype, broadcastable=True)
            yield segmented(op, "inner", x, reduce, each_row, initial=0.8125)
            yield segmented(op, "outer", x.with_values(x.data[0]), reduce, array([2, 5, 1, 3], torch.int32))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Long segments, many segments, and wide rows."""
        splits = {"tails": (0, *sizes.TAILS, 0), "long": (4097, 0, 1025), "many": (1, 2, 0, 3) * 1025}
        for reduce, contents in SEGMENT_CONTENTS.items():
            for name, split in {**splits, "one": (1,)}.items():
                data, lengths = contents.sensitive(draw, (3, sum(split)), dtype), array(split, torch.int64)
                for kind, values in (("vector", data[0]), ("matrix", data.T)):
                    x = array(values, dtype, broadcastable=True)
                    yield segmented(op, f"{name}+{kind}", x, reduce, lengths, unsafe=kind == "matrix")
            wide = array(contents.sensitive(draw, (4097, 5), dtype).T, dtype, broadcastable=True)
            yield segmented(op, "wide", wide, reduce, array([3, 2], torch.int64))
        if (
            dtype in dtypes.HALVES
        ):  # every term may round a 16-bit sum, unless there are few and they are whole
            lengths, data = array(splits["long"], torch.int64), np.zeros((sum(splits["long"]), 3))
            places = np.union1d(np.arange(0, len(data), 128), [-1])
            data[places] = draw.integers((len(places), 3), dtype, 1, 7).data
            for reduce in ("sum", "mean"):
                for kind, values in (("vector", data[:, 0]), ("matrix", data)):
                    yield segmented(op, f"long+sparse+{kind}", array(values, dtype), reduce, lengths)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = array([5, 1, 0, 17, 14], torch.int64)
        for reduce, contents in SEGMENT_CONTENTS.items():
            x = array(contents.typical(draw, (7, 37), dtype).T, dtype, broadcastable=True)
            call = segmented(op, "37x7", x, reduce, lengths)
            yield from with_special_values(call, draw, ("nan", "inf", "zero"))
            yield segmented(op, "negative", x.with_values(-np.abs(x.data)), reduce, lengths)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lengths = array([[3, 1, 7], [0, 9, 2], [5, 6, 0]], torch.int64)
        data = line_contents.STEPS.typical(draw, (15, 11), dtype).reshape(3, 5, 11).swapaxes(1, 2)
        call = segmented(op, "rows", array(data, dtype, broadcastable=True), "sum", lengths)
        yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)


SegmentReduce().register("_segment_reduce")
_ANY_STRIDE = "the CPU trusts the stride of a dimension of size 1, and corrupts memory"
leave_out(
    Limitation("combinations", _ANY_STRIDE, part="one segment, or one element in all"), "_segment_reduce"
)


@extra_calls("errors", "_segment_reduce.lengths")
def _segment_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(5, dtype)
    yield segmented(op, "unknown", x, "median", array([2, 3], torch.int64))
    for name, lengths in {"short": [2, 2], "long": [3, 3], "negative": [6, -1]}.items():
        yield segmented(op, name, x, "sum", array(lengths, torch.int64))


@extra_calls("errors", "_segment_reduce.offsets")
def _offset_errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Nothing checks the offsets' own values."""
    x, offsets = draw.ordinary((5, 5), dtype), array([0, 2, 5], torch.int64)
    yield Call("unknown", x, "median", offsets=offsets)
    for axis in (1, 2):
        yield Call(f"axis={axis}", x, "sum", offsets=offsets, axis=axis)
