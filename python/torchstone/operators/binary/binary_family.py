"""What operators of several operands add to the elementwise calls: numbers, promotion and `out=`."""

import cmath
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Size,
    array,
    category,
    dtypes,
    layouts,
    reference,
    result_type,
    special_values,
)
from torchstone.operators.elementwise.elementwise_family import Elementwise, Operand

#: Each category; identities; past 8 bits, 16-bit floats, float32 and float64; beyond float16 at both ends.
NUMBERS = (
    True, 0, 1, 2, -5, 300, 2049, 2**24 + 1, 2**53 + 1,
    1.0, 0.1, -2.5, -0.0, 524288.0, 1e-9, math.inf, -math.inf, math.nan, 1.5 - 0.3j,
)  # fmt: skip
_LEADING_NUMBERS = (1, -5, 2**53 + 1, 1.0, 0.1, math.nan, 1.5 - 0.3j)
_SHAPE = (3, 37)
#: Classes of values that share a subcase, since every pair of classes costs one.
_FLOAT_GROUPS = {"subnormal": "tiny", "one": "modest", "halves": "modest", "whole": "modest"}
_INTEGER_GROUPS = {"one": "small", "max": "wide"}
_FEWER_MIXES = Limitation(
    "arguments",
    "`combinations` mixes dtypes in every operand",
    part="most mixed dtypes outside the second operand",
)
_NO_COMPLEX32 = Limitation(
    "arguments", "the CPU has no complex32 kernel", part="0-dim complex operands", only_in=[torch.float16]
)
_NARROW = (torch.float16, *dtypes.INTEGERS)
OUT_OF_RANGE = Limitation("arguments", "PyTorch refuses them", part="numbers out of range", only_in=_NARROW)
_FEWER_NUMBERS = Limitation("values", SAVES_TIME, part="most Python numbers as the first operand")
_SMALL_NUMBERS = Limitation(
    "arguments", SAVES_TIME, part="small Python numbers beside ordinary values", except_in=[torch.float32]
)

SCALAR = Operand(number=True, cpu_scalar=True)
CPU_SCALAR = Operand(cpu_scalar=True)


class Tied(Operand):
    """Few distinct values, so that zeros and equal pairs are common."""

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        return draw.integers(size, dtype, -1, 1)


class OffZero(Operand):
    """Ordinary floats keep clear of a pole or a kink at zero."""

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        x = super().ordinary(draw, size, dtype)
        return x.with_values(x.data + np.copysign(0.5, x.data.real)) if dtypes.is_inexact(dtype) else x


class Mask(Operand):
    """A bool tensor, whatever the dtype of the others."""

    def with_values(self, values: Data, dtype: torch.dtype) -> Array:
        return array(values, torch.bool, broadcastable=True)

    def ordinary(self, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
        return draw.mask(size)

    def classes(self, draw: Draw, dtype: torch.dtype, *, alone: bool) -> dict[str, Data]:
        return {"ordinary": np.array([False, True])}


def fits(number: Any, dtype: torch.dtype) -> bool:
    """Whether an integer dtype holds the number. An inexact one may round it, even to infinity."""
    return dtypes.is_inexact(dtype) or bool(dtypes.convert(number, dtype).item() == number)


def in_range(number: Any, dtype: torch.dtype) -> bool:
    """For the operators that refuse a number beyond the range of the dtype."""
    if dtypes.is_inexact(dtype):
        return not cmath.isfinite(number) or abs(number) <= dtypes.format_of(dtype).max
    return fits(number, dtype)


def _every_partner(dtype: torch.dtype) -> Collection[torch.dtype]:
    return [partner for partner in dtypes.COMMON if dtypes.can_promote(dtype, partner)]


def assorted(operand: Operand, draw: Draw, dtype: torch.dtype, near: Any = 0) -> Array:
    """Ordinary values, special ones, and those around the number `near`, filling whole vectors and a tail."""
    parts = [operand.ordinary(draw, 64, dtype).data]
    if not dtype.is_complex:
        parts += [np.array(values, parts[0].dtype) for values in special_values(dtype).values()]
    centre = dtypes.convert(near if cmath.isfinite(near) else 0, dtype)
    spacing = dtypes.ulp(centre, dtype) if dtypes.is_inexact(dtype) else np.ones_like(centre)
    parts.append(centre + spacing * np.array([0, 1, -1], np.int8))
    values = np.concatenate(parts, dtype=parts[0].dtype, casting="unsafe")
    return operand.with_values(np.resize(values, 197), dtype)


def beyond_range(number: int, dtype: torch.dtype) -> list[int]:
    """Python integers above and below the range of a narrow integer dtype, which wrap to `number`."""
    is_narrow = dtype in dtypes.INTEGERS and dtype.itemsize < 8
    return [number + sign * 256**dtype.itemsize for sign in (1, -1) if is_narrow]


@dataclass(frozen=True)
class Binary(Elementwise):
    operands: Sequence[Operand] = (CPU_SCALAR, SCALAR)
    partners: Callable[[torch.dtype], Collection[torch.dtype]] = _every_partner
    #: Whether to pass it this Python number, given the common dtype.
    accepts: Callable[[Any, torch.dtype], bool] = lambda number, dtype: True
    numbers: Sequence[Any] = NUMBERS
    #: Whether `out=` may have another dtype than the result.
    casts_out: bool = True
    #: The places at which a Python number selects a signature without `out=`.
    no_out_with_number: Collection[int] = ()

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        if self.partners(torch.float32):
            yield _FEWER_MIXES
            if torch.complex64 in op.dtypes("cpu") and torch.complex32 not in op.dtypes("cpu"):
                yield _NO_COMPLEX32
        if self.operands[0].number:
            yield _FEWER_NUMBERS
        if any(operand.number for operand in self.operands):
            yield _SMALL_NUMBERS

    def call(self, label: str, dtype: torch.dtype, operands: Sequence[Any]) -> Call:
        call = super().call(label, dtype, operands)
        call.takes_out = all(isinstance(operands[position], Array) for position in self.no_out_with_number)
        return call

    def classes(self, operand: Operand, draw: Draw, dtype: torch.dtype) -> dict[str, Data]:
        shared = _FLOAT_GROUPS if dtype.is_floating_point else {} if dtype.is_complex else _INTEGER_GROUPS
        groups = defaultdict(list)
        for name, values in super().classes(operand, draw, dtype).items():
            groups[shared.get(name, name)].append(values)
        return {name: np.concatenate(members) for name, members in groups.items()}

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().typical(op, dtype, draw)
        if self.operands[-1].number:
            *tensors, _ = self.ordinary(draw, _SHAPE, dtype)
            number = {0: True, 1: 3, 2: 1.3, 3: 1.3 - 0.6j}[category(dtype)]
            yield self.call("number", dtype, [*tensors, number])
        if op.info.supports_autograd and dtypes.is_inexact(dtype):
            shapes = zip(self.operands, [(3, 1, 5), (7, 1), (7, 5)], strict=False)
            yield self.call("broadcast", dtype, [x.ordinary(draw, shape, dtype) for x, shape in shapes])

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().values(op, dtype, draw)
        yield from self._valid(op, dtype, self._numbers(dtype, draw))
        if len(self.operands) == 3:
            yield from self._special_triples(dtype, draw)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from self._valid(op, dtype, super().arguments(op, dtype, draw))
        yield from self._valid(op, dtype, self._promotions(dtype, draw))
        yield from self._valid(op, dtype, self._mixed_integers(dtype, draw))
        if not _SMALL_NUMBERS.covers(dtype):
            yield from self._valid(op, dtype, self._small_numbers(dtype, draw))
        if "out" in op.forms:
            yield from self._outs(op, dtype, draw)

    def _valid(self, op: Operator, dtype: torch.dtype, candidates: Iterable[Call]) -> Calls:
        """The calls whose common dtype has a kernel, and whose numbers the operator accepts."""
        kernels = {dtype, *op.dtypes("cpu")}
        for call in candidates:
            pairs = zip(call.args, self.operands, strict=True)
            operands = [x for x, kind in pairs if not isinstance(kind, Mask)]
            common = result_type(*operands)
            if common in kernels and all(isinstance(x, Array) or self.accepts(x, common) for x in operands):
                yield call

    def _placed_numbers(self) -> Iterator[tuple[int, Any]]:
        for position, operand in enumerate(self.operands):
            if operand.number:
                numbers = self.numbers if position else _LEADING_NUMBERS
                yield from ((position, number) for number in numbers)

    def _numbers(self, dtype: torch.dtype, draw: Draw) -> Calls:
        for position, number in self._placed_numbers():
            places = enumerate(self.operands)
            operands = [number if i == position else assorted(x, draw, dtype, number) for i, x in places]
            yield self.call(f"{position}={number!r}", dtype, operands)

    def _special_triples(self, dtype: torch.dtype, draw: Draw) -> Calls:
        """Each class of the first operand meets both ends of all classes of the other two at once."""
        first, *others = classes = [self.classes(operand, draw, dtype) for operand in self.operands]
        for found in classes:
            del found["ordinary"]
        if not all(others):  # a mask has no special values
            return
        ends = [np.concatenate([values[[0, -1]] for values in found.values()]) for found in others]
        for name, values in first.items():
            pairs = zip(self.operands, np.meshgrid(values[[0, -1]], *ends), strict=True)
            operands = [operand.with_values(grid.ravel(), dtype) for operand, grid in pairs]
            yield from self.with_each_option(f"{name}&special&special", dtype, operands)

    def _small_numbers(self, dtype: torch.dtype, draw: Draw) -> Calls:
        """Again beside ordinary values, where derivatives are checked."""
        for position, number in self._placed_numbers():
            if type(number) in (int, float) and (number == 0 or 0.1 <= abs(number) <= 5):
                places = enumerate(self.operands)
                operands = [number if i == position else x.ordinary(draw, _SHAPE, dtype) for i, x in places]
                yield self.call(f"{position}={number!r}", dtype, operands)

    def _promotions(self, dtype: torch.dtype, draw: Draw) -> Calls:
        """The widest dtypes in every place, with values that a narrower type would spoil."""
        full = self.ordinary(draw, _SHAPE, dtype)
        for partner in (x for x in (torch.int64, torch.float64) if x != dtype and x in self.partners(dtype)):
            for position, operand in enumerate(self.operands):
                tensor, scalar = operand.ordinary(draw, _SHAPE, partner), operand.ordinary(draw, (), partner)
                others = {} if position == 1 else {"": tensor, "0d-": scalar}
                if operand.cpu_scalar:
                    others["cpu-scalar-"] = operand.ordinary(draw, (), partner).on_host()
                if partner == torch.int64 and not dtypes.is_inexact(dtype):
                    others["wide-"] = operand.with_values(draw.any_integers(_SHAPE, partner).data, partner)
                for name, other in others.items():
                    operands = [*full[:position], other, *full[position + 1 :]]
                    yield self.call(f"{position}={name}{partner}", dtype, operands)

    def _mixed_integers(self, dtype: torch.dtype, draw: Draw) -> Calls:
        """Both fill their range, so that only the common dtype holds them."""
        if dtype not in dtypes.INTEGERS or len(self.operands) != 2:
            return
        for partner in self.partners(dtype):
            if partner in dtypes.INTEGERS and partner != dtype:
                pairs = zip(self.operands, (dtype, partner), strict=True)
                operands = [x.with_values(draw.any_integers(197, kind).data, kind) for x, kind in pairs]
                yield self.call(f"any&any-{partner}", dtype, operands)

    def _result(self, op: Operator, dtype: torch.dtype, operands: Sequence[Array]) -> torch.dtype:
        return reference(op.bind(self.call("", dtype, operands))).result.dtype

    def _into(self, label: str, dtype: torch.dtype, operands: Sequence[Array], out: Array) -> Call:
        call = self.call(label, dtype, operands)
        return Call(label, *call.args, **call.kwargs, out=out)

    def _outs(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """`out=` is an operand, or has another dtype that the result can be cast to."""
        operands = self.ordinary(draw, _SHAPE, dtype)
        result = self._result(op, dtype, operands)
        for position, operand in enumerate(self.arrange(*operands)):
            if operand.dtype == result:
                yield self._into(f"out={position}", dtype, operands, operand)
        for other in (torch.int16, torch.float16, torch.float64):
            if self.casts_out and other != result and category(other) >= category(result):
                yield self._into(f"out={other}", dtype, operands, array(np.full(_SHAPE, 77), other))
        if self.casts_out and result == dtype == torch.int64:
            own = Draw(f"{op}/narrow-out")  # so that the calls after this one keep their data
            wide = [
                x.with_values(y.data * own.integers(_SHAPE, dtype, 1, 999).data, dtype)
                for x, y in zip(self.operands, operands, strict=True)
            ]
            yield self._into("out=uint8/wide", dtype, wide, array(np.full(_SHAPE, 77), torch.uint8))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().errors(op, dtype, draw)
        if "out" in op.forms:
            operands = self.ordinary(draw, _SHAPE, dtype)
            result = self._result(op, dtype, operands)
            repeated = array(np.zeros(_SHAPE), result).laid_out(layouts.EXPANDED)
            yield self._into("out=expanded", dtype, operands, repeated)
            if result != torch.bool:
                lower = torch.int64 if dtypes.is_inexact(result) else torch.bool
                yield self._into("out=lower-category", dtype, operands, array(np.zeros(_SHAPE), lower))

    def overlap(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        dtype = self._result(op, dtype, self.ordinary(draw, 1, dtype))
        yield self.call("shifted", dtype, self.ordinary(draw, 197, dtype))
