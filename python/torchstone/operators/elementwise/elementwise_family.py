"""The calls of any elementwise operator, made from a description of its operands."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Axis,
    Call,
    Calls,
    Data,
    Draw,
    Family,
    Limitation,
    Operator,
    Size,
    Traits,
    array,
    dtypes,
    every_value,
    layouts,
    sizes,
    special_values,
)

Points = Callable[[torch.dtype], Mapping[str, Sequence[Any]]]
Options = Mapping[str, Mapping[str, Any]]

_NARROW = (torch.uint8, torch.int8, torch.int16, *dtypes.HALVES)
#: Special values fill whole vectors of any width, so a dense call never reaches a kernel's scalar tail.
_VECTORS = 128
#: Exponents that bound the bands of magnitudes. Each band is a subcase for each sign.
_BANDS = (-1074, -1022, -512, -126, -64, -24, -14, -6, -1, 1, 3, 5, 7, 10, 16, 24, 32, 64, 128, 512, 1024)
_SMALLER: dict[str, Size] = {"0d": (), "row": (37,), "column": (4, 1), "outer": (3, 1, 1)}
_BROADCASTS: dict[str, Sequence[Size]] = {
    "crosswise": [(3, 1, 37), (4, 1), (37,)],
    # No two neighbouring dimensions can be merged, so a kernel has to index all seven.
    "alternating": [(2, 1, 2, 1, 2, 1, 3), (2, 1, 3, 1, 2, 1)],
}
FEWER_COMBINED = Limitation("combinations", SAVES_TIME, part="finite special values, which `values` has")
ALWAYS_VALID = Limitation("errors", "it has no argument that every device must refuse")


@dataclass(frozen=True)
class Operand:
    #: Where ordinary values lie.
    low: float = -4
    high: float = 4
    #: Its own classes of special values, by dtype: poles, branch points, the edge of overflow.
    points: Points = lambda dtype: {}
    #: Maps any values to valid ones, where some are an error or undefined (an integer divisor of 0).
    valid: Callable[[Data, torch.dtype], Data] = lambda values, dtype: values
    #: Whether a Python number, or a 0-dim tensor on the CPU, can stand in its place.
    number: bool = False
    cpu_scalar: bool = False

    def with_values(self, values: Data, dtype: torch.dtype) -> Array:
        return array(self.valid(dtypes.convert(values, dtype), dtype), dtype, broadcastable=True)

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        return self.with_values(draw.ordinary(size, dtype, self.low, self.high).data, dtype)

    def classes(self, draw: Draw, dtype: torch.dtype, *, alone: bool) -> dict[str, Data]:
        """Its special values by class. `alone` affords more than where operands' classes are crossed."""
        found: dict[str, Any] = {"ordinary": self.ordinary(draw, 512 if alone else 6, dtype).data}
        if dtype.is_complex:
            found |= _complex_classes(draw, dtype, alone=alone)
        else:
            found |= special_values(dtype)
        if dtype.is_floating_point and alone:
            found |= _bands(draw, dtype)
        kind = dtypes.numpy_type(dtype)
        return {name: np.array(values, kind) for name, values in {**found, **self.points(dtype)}.items()}


def _exponents(dtype: torch.dtype) -> tuple[int, int]:
    form = dtypes.format_of(dtype)
    return math.frexp(form.subnormal)[1] - 1, math.frexp(form.max)[1]


def _bands(draw: Draw, dtype: torch.dtype) -> Iterator[tuple[str, Data]]:
    least, most = _exponents(dtype)
    for low, high in itertools.pairwise(_BANDS):
        if high > least and low < most:
            values = draw.magnitudes(256, dtype, max(low, least), min(high, most), signed=False).data
            yield f"+2^{low}", values
            yield f"-2^{low}", -values


def _complex_classes(draw: Draw, dtype: torch.dtype, *, alone: bool) -> dict[str, Data]:
    real = dtypes.real_of(dtype)
    special = special_values(real)
    parts = {name: special[name] for name in ("zero", "tiny", "one", "max", "inf", "nan")}
    parts["some"] = (0.375, 2.0, 4.0, 5.5, -0.375, -2.0, -4.0, -5.5)

    def crossed(first: str, second: str) -> Data:
        return dtypes.make_complex(*np.meshgrid(parts[first], parts[second])).ravel()

    if not alone:
        found = {"zero": crossed("zero", "zero"), "real": crossed("some", "zero")}
        found |= {"imaginary": crossed("zero", "some"), "tiny": crossed("tiny", "tiny")[::3]}
        for name in ("max", "inf", "nan"):
            found[name] = np.concatenate([crossed(name, "some")[::5], crossed("some", name)[::5]])
        return found
    found = {f"{first}+{second}j": crossed(first, second) for first in parts for second in parts}
    least, most = _exponents(dtype)
    for low, high in itertools.pairwise((-512, -64, -24, -6, -1, 1, 3, 7, 16, 64, 512)):
        if high > least and low < most:
            found[f"2^{low}"] = draw.magnitudes(_VECTORS, dtype, max(low, least), min(high, most)).data
    return found


@dataclass(frozen=True)
class Elementwise(Family):
    operands: Sequence[Operand] = (Operand(),)
    #: Named sets of keywords, by dtype. The first serves for sizes; each meets the special values.
    options: Callable[[torch.dtype], Options] = lambda dtype: {"": {}}
    #: Turns the operands into positional arguments, where they are not simply those.
    arrange: Callable[..., Sequence[Any]] = lambda *operands: operands
    #: The dtypes that the second operand may have beside a first of this one.
    partners: Callable[[torch.dtype], Collection[torch.dtype]] = lambda dtype: ()
    variants: bool = True
    keeps_format: bool = True

    def traits(self) -> Traits:
        return Traits(elementwise=True, keeps_format=self.keeps_format)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield FEWER_COMBINED

    def supplies(self, axis: Axis, op: Operator, dtype: torch.dtype) -> bool:
        if len(self.operands) > 1:
            return axis != "every-value"
        if axis == "errors":
            return op.info.supports_out and not op.extra_generators("errors")
        return dtype in _NARROW if axis == "every-value" else axis != "arguments"

    def call(self, label: str, dtype: torch.dtype, operands: Sequence[Any]) -> Call:
        """With the first set of keywords."""
        return Call(label, *self.arrange(*operands), **next(iter(self.options(dtype).values())))

    def with_each_option(self, label: str, dtype: torch.dtype, operands: Sequence[Any]) -> Calls:
        for name, keywords in self.options(dtype).items():
            yield Call(f"{name}/{label}" if name else label, *self.arrange(*operands), **keywords)

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> list[Array]:
        return [operand.ordinary(draw, size, dtype) for operand in self.operands]

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from self.with_each_option("4d", dtype, self.ordinary(draw, (2, 3, 2, 37), dtype))

    def classes(self, operand: Operand, draw: Draw, dtype: torch.dtype) -> dict[str, Data]:
        return operand.classes(draw, dtype, alone=len(self.operands) == 1)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each class of each operand meets each class of every other."""
        alone = len(self.operands) == 1
        classes = [self.classes(operand, draw, dtype) for operand in self.operands]
        for names in itertools.product(*classes):
            if len(names) - names.count("ordinary") <= 2:
                grids = np.meshgrid(*(found[name] for found, name in zip(classes, names, strict=True)))
                length = -(-grids[0].size // _VECTORS) * _VECTORS
                pairs = zip(self.operands, grids, strict=True)
                operands = [operand.with_values(np.resize(grid, length), dtype) for operand, grid in pairs]
                yield from self.with_each_option("&".join(names), dtype, operands)
        if not alone and dtype != torch.bool:
            pairs = zip(self.operands, (_wide_range(draw, dtype) for _ in self.operands), strict=True)
            yield from self.with_each_option("any", dtype, [x.with_values(data, dtype) for x, data in pairs])

    def every_value(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """In runs of neighbouring bit patterns, each named by its first."""
        values = every_value(dtype).data
        for start in range(0, values.size, 4096):
            operand = self.operands[0].with_values(values[start : start + 4096], dtype)
            yield from self.with_each_option(f"{start:#06x}", dtype, [operand])

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in (*sizes.EMPTY, *sizes.RANKS):
            yield self.call(f"shape={'x'.join(map(str, shape))}", dtype, self.ordinary(draw, shape, dtype))
        period = self.ordinary(draw, sizes.PERIOD, dtype)
        for length in sizes.LENGTHS:
            operands = [replace(x, data=np.resize(x.data, length)) for x in period]
            yield self.call(f"n={length}", dtype, operands)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self.call("rows", dtype, [x.as_batch() for x in self.ordinary(draw, (7, 37), dtype)])

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Broadcasting, one tensor given twice, scalars in each place, and mixed dtypes."""
        full = self.ordinary(draw, (3, 4, 37), dtype)
        if all(operand == self.operands[0] for operand in self.operands):
            yield self.call("same-tensor", dtype, [full[0]] * len(full))
        for label, shapes in _BROADCASTS.items():
            pairs = zip(self.operands, itertools.cycle(shapes), strict=False)
            yield self.call(label, dtype, [operand.ordinary(draw, shape, dtype) for operand, shape in pairs])
        for position, operand in enumerate(self.operands):
            others: dict[str, Any] = {name: operand.ordinary(draw, x, dtype) for name, x in _SMALLER.items()}
            if operand.cpu_scalar:
                others["cpu-scalar"] = operand.ordinary(draw, (), dtype).on_host()
            if operand.number:
                others["number"] = operand.ordinary(draw, (), dtype).data.item()
            for partner in self.partners(dtype):
                if position == 1 and partner != dtype:
                    others[f"{partner}"] = operand.ordinary(draw, full[0].shape, partner)
                    others[f"0d-{partner}"] = operand.ordinary(draw, (), partner)
            for name, other in others.items():
                yield self.call(f"{position}={name}", dtype, [*full[:position], other, *full[position + 1 :]])

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        first, *others = self.ordinary(draw, (2, 3), dtype)
        if others:
            yield self.call("no-broadcast", dtype, [first, *self.ordinary(draw, (2, 4), dtype)[1:]])
            return
        valid = self.call("", dtype, [first])
        outs = {"overlapping-out": overlapping(dtype)}
        if op.name != "logical_not":  # any dtype holds its result
            outs["integer-out"] = draw.integers((2, 3), torch.int64)
        yield from (Call(label, *valid.args, **valid.kwargs, out=out) for label, out in outs.items())


def overlapping(dtype: torch.dtype) -> Array:
    """A 2 × 3 tensor that cannot be written to, since its elements share memory."""
    return array(np.zeros((2, 3)), dtype).laid_out(layouts.EXPANDED)


def _wide_range(draw: Draw, dtype: torch.dtype) -> Data:
    """Integers from the whole range, or floats whose products are in range."""
    if not dtypes.is_inexact(dtype):
        return draw.any_integers(1024, dtype).data
    exponent = min(_exponents(dtype)[1] // 2 - 1, 40)
    return draw.magnitudes(1024, dtype, -exponent, exponent).data
