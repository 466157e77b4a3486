"""The calls of any operator that only moves elements, made from a table of templates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Axis,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    dtypes,
    layouts,
    sizes,
    special_values,
)
from torchstone.operators.elementwise.elementwise_family import ALWAYS_VALID
from torchstone.operators.shape.templates import CYCLE, CallTemplate, OperandPool, TensorSpec, on

RANK_8 = sizes.RANKS[8]
NO_OPERAND = "it has no tensor operand"
NO_ROWS = Limitation("batched", "the rows of its result do not repeat with those of an operand")
_MOVES_NO_DATA = "it moves no data"


def _special_cycle(draw: Draw, dtype: torch.dtype, values: Sequence[Any]) -> dtypes.Data:
    """Ordinary values, of which half give way to `values`, in each part of a complex number apart."""
    real = dtypes.real_of(dtype)
    parts = [
        draw.sprinkled(draw.ordinary(CYCLE, real), values, 0.5).data for _ in range(1 + dtype.is_complex)
    ]
    return dtypes.make_complex(*parts) if dtype.is_complex else parts[0]


@dataclass(frozen=True)
class Movement(Family):
    """By default an operator that is made of others, and so climbs a short ladder."""

    usual: Sequence[CallTemplate]
    #: Empty and 0-dim operands, dimensions of size 1, and high ranks. Absent where the result is one number.
    edges: Sequence[CallTemplate] = ()
    #: For each dimension that matters, the call that has a given length there.
    along: Mapping[str, Callable[[int], CallTemplate]] = field(default_factory=dict)
    options: Sequence[CallTemplate] = ()
    laid_out: Sequence[CallTemplate] = ()
    #: Empty only if there is no call that every device refuses.
    invalid: Sequence[CallTemplate] = ()
    #: A call whose results repeat along dimension 0 when all its operands do.
    rows: CallTemplate | None = None
    #: For the first dimension of `along`. The others take at most the lengths of a composite.
    lengths: Sequence[int] = sizes.COMPOSITE

    def is_view(self, op: Operator) -> bool:
        """A view and its `*_copy` share a table, but the copy is a composite."""
        return self.lengths == sizes.VIEW and not op.name.endswith("_copy")

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if not self.invalid:
            yield ALWAYS_VALID
        if not self.rows:
            yield NO_ROWS
        if not self.edges:
            yield Limitation("sizes", "its result is a single number")
        elif self.is_view(op):
            yield Limitation("sizes", _MOVES_NO_DATA, part="most lengths")
        elif self.lengths != sizes.LENGTHS:
            yield Limitation("sizes", "it is usually made of other operators' kernels", part="most lengths")
        elif len(self.along) > 1:
            yield Limitation("sizes", SAVES_TIME, part="most lengths of all dimensions but one")
        if not self.usual[0].tensors:
            yield Limitation("outliers" if self.laid_out else ("layouts", "outliers"), NO_OPERAND)
            if not op.extra_generators("values"):
                yield Limitation("values", NO_OPERAND)
        elif self.is_view(op):
            yield Limitation("values", _MOVES_NO_DATA, part="all calls but one")

    def supplies(self, axis: Axis, op: Operator, dtype: torch.dtype) -> bool:
        return bool({"arguments": self.options, "layouts": self.laid_out}.get(axis, True))

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return OperandPool(dtype, draw).calls(self.usual)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if not self.usual[0].tensors:
            return
        classes = special_values(dtypes.real_of(dtype))
        mixed = OperandPool(dtype, draw, _special_cycle(draw, dtype, sum(classes.values(), ())))
        yield from mixed.calls(self.usual[:1] if self.is_view(op) else self.usual)
        if dtypes.is_inexact(dtype) and not self.is_view(op):
            for name in filter(classes.get, ("zero", "subnormal", "max", "inf", "nan")):
                pool = OperandPool(dtype, draw, _special_cycle(draw, dtype, classes[name]))
                yield pool.call(self.usual[0].named(name))

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        pool = OperandPool(dtype, draw)
        yield from pool.calls(self.edges)
        short = sizes.VIEW if self.is_view(op) else sizes.COMPOSITE
        for position, (name, template) in enumerate(self.along.items()):
            lengths = self.lengths if position == 0 and self.lengths == sizes.LENGTHS else short
            yield from pool.calls(template(length).named(f"{name}={length}") for length in lengths)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return OperandPool(dtype, draw).calls(self.options)

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        return OperandPool(dtype, draw).calls(self.laid_out)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from OperandPool(dtype, draw).calls(self.invalid)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        assert self.rows
        call = OperandPool(dtype, draw).call(self.rows.named("rows"))
        yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)


View = partial(Movement, lengths=sizes.VIEW)
#: An operator that has a kernel of its own on most devices.
Kernel = partial(Movement, lengths=sizes.LENGTHS)


def each_shape(*args: Any, least_rank: int = 0, **kwargs: Any) -> list[CallTemplate]:
    """The edge shapes of an operator whose other arguments suit any shape."""
    shapes = [(), (1,), (0,), (3, 0), (1, 1), (2, 0, 3), sizes.RANKS[5], RANK_8]
    return [on(shape, *args, **kwargs) for shape in shapes if len(shape) >= least_rank]


def in_each_layout(shape: layouts.Shape, *args: Any, **kwargs: Any) -> list[CallTemplate]:
    """With the layout on the operand itself, where the oracle sees it."""
    suited = [x for x in (layouts.DENSE, *layouts.READABLE) if len(shape) in x.ranks]
    return [on(TensorSpec(*shape, layout=layout), *args, **kwargs) for layout in suited]


def in_each_format(*args: Any, **kwargs: Any) -> list[CallTemplate]:
    """Each layout meets each `memory_format`. Transposing copies work in tiles, so some span several."""
    found = in_each_layout((2, 3, 4, 5), *args, **kwargs)
    for memory_format in (torch.contiguous_format, torch.channels_last):
        found += in_each_layout((2, 3, 4, 5), *args, **kwargs, memory_format=memory_format)
    for shape, layout, memory_format in (
        ((2, 3, 2, 4, 5), layouts.DENSE, torch.channels_last_3d),
        ((2, 3, 2, 4, 5), layouts.CHANNELS_LAST, torch.contiguous_format),
        ((2, 1, 4, 5), layouts.DENSE, torch.channels_last),
        ((2, 35, 3, 11), layouts.DENSE, torch.channels_last),
        ((2, 35, 3, 11), layouts.CHANNELS_LAST, torch.contiguous_format),
        ((67, 131), layouts.TRANSPOSED, torch.contiguous_format),
    ):
        found.append(on(TensorSpec(*shape, layout=layout), *args, **kwargs, memory_format=memory_format))
    return found


#: For an operator of one tensor that treats all dimensions alike.
ANY_SHAPE = View([on((2, 3, 2, 37))], each_shape(), along={"n": lambda n: on((n,))}, rows=on((7, 37)))
