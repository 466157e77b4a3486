"""The calls of any operator that only moves elements, made from a table of sketches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from torchstone.operators import (
    RANKS,
    TAILS,
    THRESHOLDS,
    Array,
    Axis,
    Calls,
    Data,
    Draw,
    Operator,
    calls,
    dtypes,
    layouts,
    special_values,
)
from torchstone.operators.shape.templates import CYCLE, Args, Stock, T

#: For an operator that has a kernel of its own on most devices.
KERNEL = (*TAILS, *THRESHOLDS)
#: For one that is usually made of such kernels.
COMPOSITE = (1, 2, 7, 16, 33, 64, 129, 256, 1025, 4097, 65537)
#: A view moves no data.
VIEW = (1, 33, 32769)

RANK_8 = RANKS[8]


def _special_cycle(draw: Draw, dtype: torch.dtype, values: Sequence[Any]) -> Data:
    """Ordinary values, of which half give way to `values`, in each part of a complex number apart."""
    real = dtypes.real_of(dtype)
    parts = [
        draw.sprinkled(draw.ordinary(CYCLE, real), values, 0.5).data for _ in range(1 + dtype.is_complex)
    ]
    return dtypes.make_complex(*parts) if dtype.is_complex else parts[0]


def sketched(axis: Axis, names: Sequence[str], sketches: Callable[[], Iterable[Args]]) -> None:
    """Register sketches, which are made only when a case needs them."""
    calls(axis, *names)(lambda op, dtype, draw: Stock(dtype, draw).calls(sketches()))


@dataclass(frozen=True)
class Movement:
    typical: Sequence[Args]
    #: Empty and 0-dim operands, dimensions of size 1, and high ranks.
    edges: Sequence[Args] = ()
    #: For each dimension that matters, the call that has a given length there.
    along: Mapping[str, Callable[[int], Args]] = field(default_factory=dict)
    arguments: Sequence[Args] = ()
    layouts: Sequence[Args] = ()
    errors: Sequence[Args] = ()
    #: A call whose results repeat along dimension 0 when all its operands do.
    rows: Args | None = None

    def register(self, *names: str, lengths: Sequence[int] = COMPOSITE) -> None:
        """The first dimension of `along` takes all `lengths`; the others, at most those of a composite."""
        tables: dict[Axis, Sequence[Args]] = {
            "typical": self.typical,
            "arguments": self.arguments,
            "layouts": self.layouts,
            "errors": self.errors,
        }
        for axis, table in tables.items():
            if table:
                sketched(axis, names, table.__iter__)
        if self.edges or self.along:
            sketched("sizes", names, partial(self._sizes, lengths))
        if self.typical[0].tensors:
            calls("values", *names)(partial(self._values, each_class=lengths is not VIEW))
        if self.rows:
            calls("batched", *names)(partial(_batched, self.rows))

    def register_view(self, *names: str, copies: Sequence[str] = ()) -> None:
        """For views, and for the operators that give a copy of the same elements."""
        self.register(*names, lengths=VIEW)
        self.register(*copies)

    def _sizes(self, lengths: Sequence[int]) -> Iterator[Args]:
        yield from self.edges
        for position, (name, sketch) in enumerate(self.along.items()):
            for length in min(lengths, COMPOSITE, key=len) if position else lengths:
                yield sketch(length).named(f"{name}={length}")

    def _values(self, op: Operator, dtype: torch.dtype, draw: Draw, *, each_class: bool) -> Calls:
        classes = special_values(dtypes.real_of(dtype))
        mixed = Stock(dtype, draw, _special_cycle(draw, dtype, sum(classes.values(), ())))
        yield from mixed.calls(self.typical if each_class else self.typical[:1])
        if each_class and dtypes.is_inexact(dtype):
            for name in filter(classes.get, ("zero", "subnormal", "max", "inf", "nan")):
                stock = Stock(dtype, draw, _special_cycle(draw, dtype, classes[name]))
                yield stock.call(self.typical[0].named(name))


def _batched(sketch: Args, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = Stock(dtype, draw).call(sketch.named("rows"))
    yield call.mapped("", lambda x: x.as_batch() if isinstance(x, Array) else x)


def each_shape(*args: Any, least_rank: int = 0, **kwargs: Any) -> list[Args]:
    """The edge shapes of an operator whose other arguments suit any shape."""
    shapes = [(), (1,), (0,), (3, 0), (1, 1), (2, 0, 3), RANKS[5], RANK_8]
    return [Args(T(*shape), *args, **kwargs) for shape in shapes if len(shape) >= least_rank]


def in_each_layout(shape: layouts.Shape, *args: Any, **kwargs: Any) -> list[Args]:
    """With the layout on the operand itself, where the oracle sees it."""
    suited = [x for x in (layouts.DENSE, *layouts.READABLE) if len(shape) in x.ranks]
    return [Args(T(*shape, layout=layout), *args, **kwargs) for layout in suited]


def in_each_format(*args: Any, **kwargs: Any) -> list[Args]:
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
        found.append(Args(T(*shape, layout=layout), *args, **kwargs, memory_format=memory_format))
    return found


#: For an operator of one tensor that treats all dimensions alike.
WHOLE = Movement(
    typical=[Args(T(2, 3, 2, 37))], edges=each_shape(), along={"n": lambda n: Args(T(n))}, rows=Args(T(7, 37))
)
