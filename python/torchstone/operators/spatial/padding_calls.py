"""Constant, reflecting, replicating and circular padding."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    dtypes,
    sizes,
    special_values,
)
from torchstone.operators.spatial.spatial_family import (
    PLANES,
    SAME_KERNEL,
    Spatial,
    gradient_error,
    pick,
    size_series,
)

NATIVE = "constant_pad_nd"
#: It differs from `replicate` only in OpInfo's samples.
CROPPING = "nn.functional.pad.replicate_negative"
_PADS = (2, 1, 0, 2, 1, 1)
_ONE_RANK = Limitation("sizes", SAVES_TIME, part="each size in two of three ranks", except_in=[torch.float32])
_WIDE_FILL = Limitation("values", "`pad` takes a double", part="fill values past 2^53", only_in=[torch.int64])


class Padding(Spatial):
    def __init__(self, mode: str) -> None:
        super().__init__(1, 2, 3)
        self.mode = mode

    def traits(self) -> Traits:
        error = gradient_error("of_padding") if self.mode in ("reflect", "replicate") else None
        return Traits(keeps_format=self.mode == "constant", gradient_error=error)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        if op.full_name == CROPPING:
            yield Limitation(("values", "sizes", "errors", "batched"), SAME_KERNEL)
        else:
            yield from (*super().limitations(op), _ONE_RANK)
        if self.mode == "constant" and op.name != NATIVE:
            yield _WIDE_FILL

    def call(self, op: Operator, label: str, x: Array, pad: Shape, value: Any = None) -> Call:
        if self.mode != "constant":
            return Call(label, x, pad, self.mode)
        if value is None:
            value = True if x.dtype == torch.bool else 5.3 if dtypes.is_inexact(x.dtype) else 5
        return Call(label, x, pad, value) if op.name == NATIVE else Call(label, x, pad, "constant", value)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        if op.full_name != CROPPING:
            yield self.call(op, "2d", draw.ordinary((2, 3, 5, 7), dtype), (3, 1, 2, 4))
            yield self.call(op, "1d", draw.ordinary((2, 3, 19), dtype), (2, 5))
            yield self.call(op, "3d", draw.ordinary((2, 2, 3, 4, 5), dtype), _PADS)
        yield self.call(op, "cropping", draw.ordinary((2, 3, 5, 7), dtype), (-2, 3, 1, -1))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        classes = special_values(dtype)
        every = [value for members in classes.values() for value in members]
        for rank in self.ranks:
            x = draw.ordinary((2, 2, *PLANES[rank]), dtype)
            yield self.call(op, f"{rank}d", draw.sprinkled(x, every, share=0.5), _PADS[: 2 * rank])
        if self.mode == "constant":
            x = draw.ordinary((3, 5), dtype)
            for name in filter(classes.get, ("zero", "max", "min", "wide", "inf", "nan", "false")):
                value = classes[name][-1]
                if op.name == NATIVE or not _WIDE_FILL.covers(dtype) or abs(value) < 2**53:
                    yield self.call(op, f"value={name}", x, (1, 2, 2, 0), value)
            if dtype.is_complex and op.name == NATIVE:
                yield self.call(op, "value=complex", x, (1, 2), 1.5 - 2j)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for rank in self.ranks:
            for label, shape in size_series(rank, dtype):
                if not _ONE_RANK.covers(dtype) or pick(self.ranks, label, dtype) == rank:
                    yield self.call(op, f"{rank}d-{label}", draw.ordinary(shape, dtype), _PADS[: 2 * rank])
        large = draw.ordinary((1, 1, 2, 256, 257), dtype)
        yield self.call(op, "outer-pad-of-large-planes", large, (0, 0, 0, 0, 1, 0))
        if self.mode == "constant":
            for rank, shape in enumerate(sizes.RANKS):
                pad = (1, 0, 0, 1, 0, 0, 1, 0)[: 2 * rank]
                yield self.call(op, f"rank={rank}", draw.ordinary(shape, dtype), pad)
            yield self.call(op, "from-empty", draw.ordinary((2, 0), dtype), (1, 2))
            yield self.call(op, "to-empty", draw.ordinary((2, 3), dtype), (-1, -2))

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        widest = {"reflect": 4, "circular": 5}.get(self.mode, 11)
        for rank in self.ranks:
            x = draw.ordinary((2, 2, *(4, 6, 5)[-rank:]), dtype)
            yield self.call(op, f"{rank}d-none", x, (0, 0) * rank)
            yield self.call(op, f"{rank}d-widest", x, (widest, widest, 0, 1, 1, 0)[: 2 * rank])
            yield self.call(op, f"{rank}d-crop-only", x, (-1, -2, 0, -1, -1, 0)[: 2 * rank])
            yield self.call(op, f"{rank}d-unbatched", x.with_values(x.data[0]), _PADS[: 2 * rank])
            for index in range(2):
                pad = draw.rng("pad", rank, index).integers(-1, 4, 2 * rank)
                yield self.call(op, f"{rank}d-mixed-{index}", x, tuple(pad.tolist()))
        if self.mode == "constant":
            yield Call("default-value", x, (1, 2))

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        x = draw.ordinary((2, 3, 4), dtype)
        yield self.call(op, "odd-length", x, (1, 1, 1))
        yield self.call(op, "too-many", x, (1,) * 8)
        yield self.call(op, "negative-size", x, (-3, -2))
        if too_wide := {"reflect": 4, "circular": 5}.get(self.mode):
            for rank in self.ranks:
                cube = draw.ordinary((2, 3, *(4,) * rank), dtype)
                for side, pad in enumerate(too_wide * np.eye(2 * rank, dtype=int)):
                    yield self.call(op, f"{rank}d-too-wide-{side}", cube, tuple(pad.tolist()))
        if self.mode != "constant":
            yield Call("value", x, (1, 1), self.mode, math.pi)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield self.call(op, "rows", draw.ordinary((3, 2, *PLANES[2]), dtype).as_batch(), _PADS[:4])


for _mode in ("constant", "reflect", "replicate", "circular"):
    Padding(_mode).register(f"nn.functional.pad.{_mode}")
Padding("constant").register(NATIVE)
Padding("replicate").register(CROPPING)
