"""Histograms."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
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
)
from torchstone.operators.indexing.index_data import INDEX_OPERAND, NO_ROWS, lengths, special

_BLURRED = "an edge may round by much of a bin's width"
_FEW_BINS = Limitation("sizes", _BLURRED, part="bins whose edges are not exact", only_in=dtypes.HALVES)
FEW_COMBINED_BINS = Limitation(
    "combinations", _BLURRED, part="more than 16 bins in bfloat16, and 128 in float16", only_in=dtypes.HALVES
)


def _histogram(op: Operator, label: str, x: Array, bins: int, limits: Any = None, **options: Any) -> Call:
    if op.name == "bincount":
        counted = x.with_values(np.abs(x.data.ravel()))
        return Call(label, counted, *options.values(), minlength=bins)
    if op.name == "histc":
        return Call(label, x, bins, *(limits or ()))
    if op.name == "histogram":
        return Call(label, x, bins, **({"range": limits} if limits else {}), **options)
    points = x.with_values(np.stack([x.data.ravel(), np.roll(x.data.ravel(), 1)], 1))
    flat = {name: y.with_values(y.data.ravel()) if isinstance(y, Array) else y for name, y in options.items()}
    return Call(label, points, [bins, 2], **({"range": [*limits, *limits]} if limits else {}), **flat)


class Histogram(Family):
    def limitations(self, op: Operator) -> list[Limitation]:
        long_in = torch.int32 if op.name == "bincount" else torch.float32
        return [Limitation("long", SAVES_TIME, except_in=[long_in]), NO_ROWS, _FEW_BINS]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((2, 3, 5, 7), dtype)
        yield _histogram(op, "range", x, 7, (-3, 3))
        yield _histogram(op, "inferred", x, 3)
        yield _histogram(op, "on-edges", draw.integers(301, dtype, -5, 5), 8, (-4, 4))
        if op.name == "bincount":
            for kind in (torch.float32, torch.float64, dtype):
                yield _histogram(op, f"weights={kind}", x, 0, weights=draw.ordinary(x.size, kind))
        elif op.name != "histc":
            weight = draw.ordinary(x.shape, dtype, 0.5, 2)
            yield _histogram(op, "weight", x, 7, (-3, 3), weight=weight)
            yield _histogram(op, "density", x, 7, (-3, 3), weight=weight, density=True)
        if op.name == "histogram":
            yield Call("edges", draw.integers(301, dtype, -5, 5), array([-4, -3, 0, 0.5, 4], dtype))
        if op.name == "histogramdd":
            edges = [array(x, dtype) for x in ([-4, -3, -1, 0, 0.5, 2, 3, 4], [-4, -2, -1.5, 0, 1, 4])]
            for density in (False, True):
                points = draw.integers((301, 2), dtype, -5, 5)
                yield Call(f"edges/density={density}", points, edges, density=density)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if op.name in ("histc", "histogram"):
            if dtype.is_floating_point:
                for name in ("inf", "nan"):
                    yield _histogram(op, name, special(draw, dtype, [name])((301,)), 4, (-4, 4))
            yield _histogram(op, "one-value", array(np.full(99, 3), dtype), 3)
            yield _histogram(op, "one-bin", array(np.ones(4099), dtype), 2, (0, 4))
        x = draw.integers(301, dtype, 0, 4)
        if op.name == "bincount":
            yield _histogram(op, "wide-weights", x, 0, weights=draw.integers(301, torch.int32, 0, 2**30))
        elif op.name != "histc":
            weight = draw.sprinkled(draw.integers(301, dtype), [np.nan], share=0)
            yield _histogram(op, "nan-weight", x, 4, (-4, 4), weight=weight)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Counts stay small enough for 16-bit dtypes, since `values` has a large one."""
        for shape in (*sizes.RANKS[2:], *((n,) for n in (0, *lengths(0, 2)))):
            x = draw.integers(shape, dtype, -32, 31 + shape[0] // 64 if dtype.is_floating_point else 31)
            yield _histogram(op, f"shape={'x'.join(map(str, shape))}", x, 64, (-32, 32))
        if op.name == "histogram":
            yield Call("edges", draw.integers(2**16 + 99, dtype, -5, 5), array([-4, -3, 0, 0.5, 4], dtype))
        if not _FEW_BINS.covers(dtype):
            for bins in lengths(1, 2):
                yield _histogram(op, f"bins={bins}", draw.ordinary(99, dtype), bins, (-4, 4))
        else:
            for power in range(1, dtypes.format_of(dtype).digits):
                x = draw.integers(99, dtype, -(2**power), 2**power)
                yield _histogram(op, f"bins={2 ** (power + 1)}", x, 2 ** (power + 1), (-(2**power), 2**power))

    def long(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Only `bincount`, whose counts are integers, has more in one bin than a float32 can count."""
        x = draw.integers(2**24 + 43, dtype, -32, 31)
        if op.name == "bincount":
            x = x.with_values(np.where(np.arange(x.size) % 2**20, 5, x.data))
        yield _histogram(op, "n=2^24+43", x, 64, (-32, 32))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.integers(9, dtype, 0, 4)
        if op.name == "bincount":
            yield Call("matrix", draw.integers((3, 3), dtype, 0, 4))
            yield Call("minlength=-1", x, minlength=-1)
            yield Call("short-weights", x, draw.ordinary(8, torch.float32))
            return
        yield _histogram(op, "bins=0", x, 0, (0, 4))
        yield _histogram(op, "reversed-range", x, 3, (4, 1))
        yield _histogram(op, "infinite-range", x, 3, (0, np.inf))
        if op.name != "histc":
            yield _histogram(op, "short-weight", x, 3, (0, 4), weight=draw.ordinary(8, dtype))
            yield _histogram(op, "integer-weight", x, 3, (0, 4), weight=draw.integers(9, torch.int32))


@extra_calls("bounds", "bincount")
def negative_bin(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("negative", array([2, -1], torch.int64))


Histogram().register("histc", "histogram", "histogramdd", "bincount")
leave_out(Limitation("outliers", "it refuses NaN in some calls"), "histc", "histogram", "histogramdd")
leave_out(FEW_COMBINED_BINS, "histc")
leave_out(INDEX_OPERAND, "bincount")
leave_out(Limitation("out", "OpInfo lists it, but no overload has it"), "histogramdd")
