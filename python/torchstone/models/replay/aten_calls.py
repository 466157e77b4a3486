"""A recorded call in PyTorch's own terms: its overload, and its arguments by their names in the schema."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from torchstone.catalogue.aten import overload_named
from torchstone.catalogue.calls import DEVICE
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import leaves, map_leaves
from torchstone.core.layouts import Layout, Shape
from torchstone.models import format
from torchstone.models.format import RecordedCall

_CONSTANTS = {"device": DEVICE, "cpu": "cpu", "inf": math.inf, "-inf": -math.inf, "nan": math.nan}
#: PyTorch wants these on the CPU, which a recording that was made there cannot show.
_ON_HOST = ("scalars",)


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """A tensor without values. One that is given twice is one object."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape | None = None
    offset: int = 0
    host: bool = False
    range: tuple[int, int] | None = None
    requires_grad: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        if self.strides is None and not self.offset:
            return layouts.PLAIN
        return layouts.explicit(self.strides or layouts.dense_strides(self.shape), self.offset)

    @property
    def nbytes(self) -> int:
        """Of its storage, or of its elements if they share places."""
        stored = self.size if self.layout is layouts.PLAIN else self.layout.extent(self.shape)
        return max(stored, self.size) * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> "TensorSpec":
        """It keeps the order of its dimensions, its strides of 0, and gaps where it had some."""
        if self.strides is None:
            return replace(self, shape=shape)
        strides, old, new = [0] * self.ndim, 1, 1
        for dim in sorted(
            range(self.ndim), key=lambda dim: (self.shape[dim] == 1, self.strides and self.strides[dim])
        ):
            stride = self.strides[dim]
            if self.shape[dim] == 1:
                strides[dim] = new
            elif stride:
                strides[dim] = (
                    new * min(stride // old, 4) if stride % old == 0 else new + min(max(stride - old, 0), 64)
                )
                old, new = stride * max(self.shape[dim], 1), strides[dim] * max(shape[dim], 1)
        return replace(self, shape=shape, strides=tuple(strides))

    @property
    def may_overlap(self) -> bool:
        """Whether elements may share places without a stride of 0, as the windows of `unfold` do."""
        reach = 0
        for stride, size in sorted(zip(self.strides or (), self.shape, strict=False)):
            if size > 1 and 0 < stride <= reach:
                return True
            reach += stride * max(size - 1, 0)
        return False


@dataclass(frozen=True, eq=False)
class AtenCall:
    overload: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    backward: bool = False

    @classmethod
    def of(cls, recorded: RecordedCall) -> "AtenCall | None":
        """None if this torch lacks the overload."""
        overload = overload_named(recorded.op.removeprefix("aten::"))
        if not isinstance(overload, torch._ops.OpOverload):
            return None
        seen: list[TensorSpec] = []

        def converted(name: str, x: Any) -> Any:
            if isinstance(x, tuple):
                return [converted(name, item) for item in x]
            if isinstance(x, format.Tensor):
                seen.append(_spec(x, name in _ON_HOST) if x.same_as is None else seen[x.same_as])
                return seen[-1]
            if isinstance(x, format.Constant):
                return _CONSTANTS[x.name] if x.name in _CONSTANTS else getattr(torch, x.name)
            return complex(x.real, x.imag) if isinstance(x, format.Complex) else x

        names = [argument.name for argument in overload._schema.arguments] + [""] * len(recorded.args)
        args = tuple(map(converted, names, recorded.args))
        return cls(
            overload, args, {key: converted(key, x) for key, x in recorded.kwargs.items()}, recorded.backward
        )

    @property
    def packet(self) -> str:
        """`add`, for `add.Tensor` and for `add_.Scalar`."""
        name = self.overload._opname
        return name.removesuffix("_") if self.is_in_place else name

    @property
    def is_in_place(self) -> bool:
        name = self.overload._opname
        return name.endswith("_") and not name.endswith("__")

    @property
    def is_on_host(self) -> bool:
        """Whether neither an operand nor the result is on the device."""
        return all(x.host for x in self.tensors) and self.kwargs.get("device") is not DEVICE

    @cached_property
    def named(self) -> dict[str, Any]:
        """Every argument, with the defaults of those that were not given."""
        schema = self.overload._schema.arguments
        given = dict(zip((argument.name for argument in schema), self.args, strict=False)) | self.kwargs
        return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}

    @cached_property
    def tensors(self) -> list[TensorSpec]:
        return list(dict.fromkeys(tensors_in((self.args, self.kwargs))))

    @property
    def dtype(self) -> torch.dtype:
        """That of its case: the first floating-point operand's, the first operand's, or the result's."""
        held = [x.dtype for x in self.tensors if not x.host]
        asked = [x for x in leaves((self.args, self.kwargs)) if isinstance(x, torch.dtype)]
        return [*filter(dtypes.is_inexact, held), *held, *asked, torch.float32][0]

    def changed(self, change: Callable[[str, Any], Any]) -> "AtenCall":
        """`change` gets each given argument's name and value."""
        args = tuple(map(change, self.named, self.args))
        return replace(self, args=args, kwargs={key: change(key, x) for key, x in self.kwargs.items()})

    def with_tensors(self, tensors: dict[TensorSpec, Any]) -> "AtenCall":
        def swap(x: Any) -> Any:
            return tensors.get(x, x) if isinstance(x, TensorSpec) else x

        return self.changed(lambda _, argument: map_leaves(swap, argument))

    @cached_property
    def results(self) -> list[TensorSpec | None] | None:
        """What the meta device gives, or None if that depends on values. It raises for an invalid call."""

        def on_meta(x: Any) -> Any:
            if isinstance(x, TensorSpec):
                return metas[x]
            return "meta" if x is DEVICE or x == "cpu" else x

        metas = {
            x: torch.empty_strided(
                x.shape, x.strides or layouts.dense_strides(x.shape), dtype=x.dtype, device="meta"
            )
            for x in self.tensors
        }
        if {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}.intersection(
            self.overload.tags
        ) and (self.packet != "index" or any(x.dtype == torch.bool for x in self.tensors[1:])):
            return None
        if self.packet == "convolution_backward":  # whose meta kernel checks nothing
            incoming, x, weight, _, *geometry, _ = map_leaves(on_meta, self.args)
            if torch.convolution(x, weight, None, *geometry).shape != incoming.shape:
                raise ValueError("the incoming gradient does not have the result's shape")
        kwargs = map_leaves(on_meta, self.kwargs) | ({"device": "meta"} if "device" in self.named else {})
        try:
            found = self.overload(*map_leaves(on_meta, self.args), **kwargs)
        except NotImplementedError:
            return None
        return [
            TensorSpec(x.dtype, tuple(x.shape)) if isinstance(x, torch.Tensor) else None
            for x in leaves(found)
        ]


def tensors_in(tree: Any) -> Iterator[TensorSpec]:
    return (x for x in leaves(tree) if isinstance(x, TensorSpec))


def _spec(x: format.Tensor, host: bool) -> TensorSpec:
    dtype = getattr(torch, x.dtype)
    spec = TensorSpec(dtype, x.shape, x.strides, x.offset, x.host or host, x.range, x.requires_grad)
    return spec.with_shape(spec.shape) if spec.may_overlap else spec
