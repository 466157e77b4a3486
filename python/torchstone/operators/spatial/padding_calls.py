"""Constant, reflecting, replicating and circular padding."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    RANKS,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    calls,
    dtypes,
    old_describe,
    special_values,
)
from torchstone.operators.spatial.spatial_shapes import PLANES, pick, size_series

_NATIVE = "constant_pad_nd"
_CONSTANT = (_NATIVE, "nn.functional.pad.constant")
_COPYING = tuple(f"nn.functional.pad.{mode}" for mode in ("reflect", "replicate", "circular"))
#: It differs from `replicate` only in OpInfo's samples.
_CROPPING = "nn.functional.pad.replicate_negative"
_MAIN = (*_CONSTANT, *_COPYING)
_PADS = (2, 1, 0, 2, 1, 1)

old_describe(*_CONSTANT, keeps_format=True)


def _mode(op: Operator) -> str:
    return "constant" if op.name == _NATIVE else op.info.variant_test_name.removesuffix("_negative")


def _call(op: Operator, label: str, x: Array, pad: Shape, value: Any = None) -> Call:
    if _mode(op) != "constant":
        return Call(label, x, pad, _mode(op))
    if value is None:
        value = True if x.dtype == torch.bool else 5.3 if dtypes.is_inexact(x.dtype) else 5
    return Call(label, x, pad, value) if op.name == _NATIVE else Call(label, x, pad, "constant", value)


@calls("typical", *_MAIN, _CROPPING)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if op.full_name != _CROPPING:
        yield _call(op, "2d", draw.ordinary((2, 3, 5, 7), dtype), (3, 1, 2, 4))
        yield _call(op, "1d", draw.ordinary((2, 3, 19), dtype), (2, 5))
        yield _call(op, "3d", draw.ordinary((2, 2, 3, 4, 5), dtype), _PADS)
    yield _call(op, "cropping", draw.ordinary((2, 3, 5, 7), dtype), (-2, 3, 1, -1))


@calls("values", *_MAIN)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    classes = special_values(dtype)
    for rank in (1, 2, 3):
        x = draw.ordinary((2, 2, *PLANES[rank]), dtype)
        every = [value for members in classes.values() for value in members]
        yield _call(op, f"{rank}d", draw.sprinkled(x, every, share=0.5), _PADS[: 2 * rank])
    if _mode(op) == "constant":
        x = draw.ordinary((3, 5), dtype)
        for name in filter(classes.get, ("zero", "max", "min", "wide", "inf", "nan", "false")):
            value = classes[name][-1]
            if op.name == _NATIVE or abs(value) < 2**53 or dtypes.is_inexact(dtype):  # `pad` takes a double
                yield _call(op, f"value={name}", x, (1, 2, 2, 0), value)
        if dtype.is_complex and op.name == _NATIVE:
            yield _call(op, "value=complex", x, (1, 2), 1.5 - 2j)


@calls("sizes", *_MAIN)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in (1, 2, 3):
        for label, shape in size_series(rank, dtype):
            # The ranks share the series between them, except in float32.
            if dtype == torch.float32 or pick((1, 2, 3), label, dtype) == rank:
                yield _call(op, f"{rank}d-{label}", draw.ordinary(shape, dtype), _PADS[: 2 * rank])
    yield _call(
        op, "outer-pad-of-large-planes", draw.ordinary((1, 1, 2, 256, 257), dtype), (0, 0, 0, 0, 1, 0)
    )
    if _mode(op) == "constant":
        for shape in RANKS:
            yield _call(
                op,
                f"rank={len(shape)}",
                draw.ordinary(shape, dtype),
                (1, 0, 0, 1, 0, 0, 1, 0)[: 2 * len(shape)],
            )
        yield _call(op, "from-empty", draw.ordinary((2, 0), dtype), (1, 2))
        yield _call(op, "to-empty", draw.ordinary((2, 3), dtype), (-1, -2))


@calls("arguments", *_MAIN, _CROPPING)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    widest = {"reflect": 4, "circular": 5}.get(_mode(op), 11)
    for rank in (1, 2, 3):
        x = draw.ordinary((2, 2, *(4, 6, 5)[-rank:]), dtype)
        yield _call(op, f"{rank}d-none", x, (0, 0) * rank)
        yield _call(op, f"{rank}d-widest", x, (widest, widest, 0, 1, 1, 0)[: 2 * rank])
        yield _call(op, f"{rank}d-crop-only", x, (-1, -2, 0, -1, -1, 0)[: 2 * rank])
        yield _call(op, f"{rank}d-unbatched", x.with_values(x.data[0]), _PADS[: 2 * rank])
        for index in range(2):
            pad = draw.rng("pad", rank, index).integers(-1, 4, 2 * rank)
            yield _call(op, f"{rank}d-mixed-{index}", x, tuple(pad.tolist()))
    if _mode(op) == "constant":
        yield Call("default-value", x, (1, 2))


@calls("errors", *_MAIN)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((2, 3, 4), dtype)
    yield _call(op, "odd-length", x, (1, 1, 1))
    yield _call(op, "too-many", x, (1,) * 8)
    yield _call(op, "negative-size", x, (-3, -2))
    if too_wide := {"reflect": 4, "circular": 5}.get(_mode(op)):
        for rank in (1, 2, 3):
            cube = draw.ordinary((2, 3, *(4,) * rank), dtype)
            for side, pad in enumerate(too_wide * np.eye(2 * rank, dtype=int)):
                yield _call(op, f"{rank}d-too-wide-{side}", cube, tuple(pad.tolist()))
    if _mode(op) != "constant":
        yield Call("value", x, (1, 1), _mode(op), math.pi)


@calls("batched", *_MAIN)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call(op, "rows", draw.ordinary((3, 2, *PLANES[2]), dtype).as_batch(), _PADS[:4])
