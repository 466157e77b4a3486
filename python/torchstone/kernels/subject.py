"""A user's kernel, with the source of its calls and of what is expected of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Reference
from torchstone.catalogue.calls import Call
from torchstone.catalogue.family import Axis
from torchstone.catalogue.operator import Operator
from torchstone.core.arrays import Array
from torchstone.core.kernel import Kernel
from torchstone.core.layouts import PLAIN, Layout, Shape
from torchstone.kernels.into_domain import (
    OutsideDomainError,
    Place,
    admits_layout,
    nearest_size,
    resized,
    top_rank,
    with_admitted_layouts,
    wrapped,
)

#: The cost of any call. A unit is about what Triton's interpreter takes for one program.
OVERHEAD = 8
_TILE = 32


class Subject(ABC):
    #: Whether it multiplies matrices, so that a program takes a tile and not a row.
    is_tiled = False
    #: Whether the last dimension is a head's, which a program takes whole, and which few kernels let vary.
    has_heads = False
    #: Whether a program takes a channel of a sample, as in `group_norm`.
    has_channels = False
    #: Whether −inf in its first operand is a mask.
    takes_masks = False

    def __init__(self, function: Callable[..., Any], kernel: Kernel, op: Operator) -> None:
        self.function, self.kernel, self.domain, self.op = function, kernel, kernel.domain, op
        #: What every case leaves out, in words.
        self.left_out: list[str] = []

    @abstractmethod
    def bases(self, dtype: torch.dtype) -> list[Call]:
        """The calls whose sizes, values and layouts are varied."""

    @abstractmethod
    def is_valid(self, call: Call, *, finite: bool = False) -> bool:
        """Whether the operator or the reference takes the call; with `finite`, and gives only numbers."""

    @abstractmethod
    def forward(self, call: Call, *, is_varied: bool = True) -> Reference | None:
        """None if the call is not valid. Unless it `is_varied`, its values are known to make sense."""

    @abstractmethod
    def backward(self, call: Call, incoming: Layout = PLAIN) -> Call | None:
        """The call of its gradients, with `expected`. The incoming gradients have this layout."""

    def own_calls(self, axis: Axis, dtype: torch.dtype) -> Iterator[Call]:
        """Those that an operator has for this axis."""
        return iter(())

    def with_defaults(self, call: Call, only: Sequence[str] = ()) -> Iterator[Call]:
        """With each optional argument, or each of these, left out in turn."""
        return iter(())

    def other_widths(self, call: Call) -> Iterator[Call]:
        """Attention with values that are wider, or narrower, than its queries."""
        return iter(())

    def drawn(self, dtype: torch.dtype, rng: Random, name: str, *, large: bool = False) -> Call | None:
        """One from an operator's space."""
        return None

    def adapted(self, call: Call) -> Call:
        """With the arguments and the rank that the kernel takes."""
        return call

    def for_kernel(self, args: Any, kwargs: Mapping[str, Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return args, kwargs

    def kept(self, call: Call) -> list[Array]:
        """The operands that were declared constants."""
        return []

    def even_sizes(self) -> set[int]:
        """The sizes in `bases` that have to stay even."""
        return set()

    def places(self, call: Call) -> Iterator[tuple[int, Place]]:
        """The sizes to which the domain applies."""
        return ((n, (dim, x.ndim)) for x in call.operands for dim, n in enumerate(x.shape))

    def fitted(self, call: Call) -> Call:
        """`call` moved into the domain."""
        call = self.adapted(call)
        places: dict[int, list[Place]] = {}
        for size, place in self.places(call):
            places.setdefault(size, []).append(place)
        # A size of 1 often stands for broadcasting, and cannot grow.
        sizes = {n: nearest_size(self.domain, n, where) or n for n, where in places.items() if n > 1}
        call = with_admitted_layouts(self.domain, self.adapted(resized(call, sizes)))
        self.require_inside(call)
        return call

    def in_one_shape(self, call: Call) -> Call:
        alike = [x for x in call.operands if x.ndim == top_rank(call) and x not in self.kept(call)]
        if not self.domain.same_shape or len({x.shape for x in alike}) < 2:
            return call
        shape = np.max([x.shape for x in alike], axis=0).tolist()
        return call.mapped("", lambda x: wrapped(x, shape) if isinstance(x, Array) and x in alike else x)

    def require_inside(self, call: Call) -> None:
        domain, operands = self.domain, call.operands
        if operands and top_rank(call) not in (domain.ranks or range(1, 65)):
            raise OutsideDomainError("a rank outside the domain")
        if not domain.empty and not all(x.size for x in operands):
            raise OutsideDomainError("an empty tensor")
        if not all(domain.admits(size, *place) for size, place in self.places(call)):
            raise OutsideDomainError("a size outside the domain")
        if not all(admits_layout(domain, x, call.layout_of(x)) for x in operands):
            raise OutsideDomainError("a layout outside the domain")
        if self.in_one_shape(call) is not call:
            raise OutsideDomainError("tensors of several shapes")
        if domain.finite and not all(np.isfinite(x.data).all() for x in operands):
            raise OutsideDomainError("NaN or an infinity")

    def row_dim(self, call: Call) -> int:
        """The dimension of the first operand along which a program takes a row."""
        return -1

    def cost(self, call: Call, shapes: Sequence[Shape] = ()) -> float:
        """An estimate from its operands' shapes, or these, so that every run makes the same calls."""
        shapes = shapes or [x.shape for x in call.operands]
        elements = sum(map(math.prod, shapes))
        first, *others = [shape for shape in shapes if len(shape) > 1] or [(1, 1)]
        others = others or ([first] if self.has_heads else [])
        row = self.row_dim(call) % len(first) if shapes and first is shapes[0] else len(first) - 1
        programs = float(math.prod(n for dim, n in enumerate(first) if dim != row))
        if self.has_channels:
            programs = float(math.prod(first[:2]))
        if self.is_tiled and others:
            rows, inner, columns = (-(-n // _TILE) for n in (*first[-2:], _outer(first, others[0])))
            programs = 1.5 * math.prod(first[:-2]) * rows * (2 if self.has_heads else max(inner, 2)) * columns
        if self.kernel.interpreted:
            return OVERHEAD + programs + elements / (1024 if self.is_tiled else 256)
        return OVERHEAD + (programs / 16 if self.is_tiled else 0) + elements / 1024

    def remade(self, call: Call) -> tuple[Call, Reference] | None:
        """For the shrinker: a call that it has changed, if that is valid and inside the domain."""
        call = with_admitted_layouts(self.domain, call)
        origin = self.op.bind(Call(call.label, *call.args[0], **call.args[1])) if call.derived_from else call
        try:
            origin = self.adapted(origin)
            self.require_inside(origin)
        except OutsideDomainError:
            return None
        if not call.derived_from:
            answer = self.forward(origin)
            return (origin, answer) if answer else None
        derived = self.backward(origin, call.args[2][0].layout)
        derived = derived and by_inputs(derived, call.differentiated)
        if not (derived and derived.expected):
            return None
        return derived.variant("", label=call.label, procedure=call.procedure), derived.expected


def _outer(first: Shape, second: Shape) -> int:
    return second[-2] if second[-1] == first[-1] else second[-1]


def by_inputs(derived: Call, inputs: Sequence[int]) -> Call | None:
    """The same backward pass, in which only the operands at these positions need a gradient."""
    answer, kept = derived.expected, tuple(n for n in derived.differentiated if n in inputs)
    if kept == derived.differentiated:
        return derived
    if not (kept and answer and isinstance(answer.result, tuple)):
        return None
    results = tuple(answer.result[derived.differentiated.index(n)] for n in kept)
    expected = Reference(results, answer.kind, confirmed=answer.confirmed)
    return derived.variant("", differentiated=kept, expected=expected)
