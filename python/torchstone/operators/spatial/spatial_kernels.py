"""What the spatial kernels that are called directly share. Each has a family of its own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Aten,
    AtenFamily,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    dtypes,
    layouts,
    leaves,
    map_leaves,
    tiled,
)
from torchstone.operators.private_kernels import calls_at

#: The public operators' cases reach a forward kernel in every dtype.
FORWARD, BACKWARD = (torch.bfloat16, torch.float32), (*dtypes.HALVES, torch.float32)
WIDE = (torch.float32, torch.float64)

_TYPICAL_SIZES = {"depth": "3", "breadth": "5", "length": "7", "channels": "3"}
#: A longer sum in 16 bits has a bound that would hide the loss of a term.
_ATOMIC_TERMS = 5
_IRREGULAR_OUT = Limitation(
    "out",
    "the CPU's kernel or CUDA's writes outside such a view, so it gets an empty tensor, which is then copied",
    part="an `out=` of the right size, unless it and all operands are contiguous",
)


def thinned(x: Array, count: float, most: int, draw: Draw) -> Array:
    """Of any `count` elements, about `most` stay and the others become zero."""
    if count <= most:
        return x
    return x.with_values(x.data * tiled(x.shape, lambda shape: draw.mask(shape, most / count)).data)


def ordinary(shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    return tiled(shape, lambda shape: draw.ordinary(shape, dtype))


def incoming(shape: Shape, dtype: torch.dtype, draw: Draw, count: float) -> Array:
    """A gradient of which `count` elements are added atomically to one. Adding a zero rounds nothing."""
    gradient = ordinary(shape, dtype, draw)
    return thinned(gradient, count, _ATOMIC_TERMS, draw) if dtype in dtypes.HALVES else gradient


def _with_regular_out(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, out: Any = None) -> Any:
        targets = [x for x in leaves(out) if x is not None and x.shape != (0,)]
        tensors = [x for x in (*args, *targets) if isinstance(x, torch.Tensor)]
        if not targets or all(x.stride() == layouts.dense_strides(tuple(x.shape)) for x in tensors):
            return function(*args, out=out)
        results = function(*args, out=map_leaves(lambda x: x.new_empty(0), out))
        for target, result in zip(leaves(out), leaves(results), strict=True):
            target.copy_(result)
        return out

    return call


def masked(function: Callable[..., Any]) -> Callable[..., Any]:
    """The last argument is an output mask. A kernel may return anything for a result that is not wanted."""

    def call(*args: Any, out: Any = None) -> Any:
        if out is not None:  # that overload has no mask
            return function(*args[:-1], out=out)
        return tuple(x if wanted else None for x, wanted in zip(function(*args), args[-1], strict=True))

    return call


@dataclass(eq=False)
class SpatialKernel(AtenFamily):
    """Its typical calls are points of its space."""

    #: By the label of each typical call, its levels. Those that the space does not offer are ignored.
    points: ClassVar[Mapping[str, Mapping[str, str]]]

    info: Aten
    rank: int
    _: KW_ONLY
    #: The kernel takes an `out=` with any strides.
    any_out: bool = False

    @property
    def is_backward(self) -> bool:
        return "_backward" in self.info.overload

    def add(self) -> None:
        self.declare(self.info)

    def function(self) -> Callable[..., Any]:
        return self.info.op

    def traits(self) -> Traits:
        is_direct = self.any_out or not self.info.supports_out
        function = self.function() if is_direct else _with_regular_out(self.function())
        return Traits(function=function, fixed_scalars=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("layouts", "its space has layouts")
        yield Limitation(
            "ops", SAVES_TIME, part="dtypes other than " + ", ".join(map(dtypes.name_of, self.info.dtypes))
        )
        if self.info.out:
            yield Limitation("forms", "its space has forms", except_in=[torch.float32])
        if self.info.out and not self.any_out:
            yield _IRREGULAR_OUT

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        points = {label: {**_TYPICAL_SIZES, **levels} for label, levels in self.points.items()}
        return calls_at(op, dtype, draw, points)


def with_out(name: str, kinds: Any, *of: str, **options: Any) -> Aten:
    """With its `out=` overload under the usual name."""
    out = f"{name}.grad_input" if name.endswith("_backward") else f"{name}.out"
    options.setdefault("out", out)
    return Aten(name, kinds, of=tuple(f"nn.functional.{x}" for x in of), **options)
