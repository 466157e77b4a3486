"""Valid calls that copy or cast a tensor, or fill a new one like it."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DEVICE,
    Array,
    Call,
    Draw,
    Operator,
    Pick,
    Shape,
    dtypes,
    layouts,
    space,
    tiled,
)
from torchstone.operators.shape.frames import MOVED_VALUES, elements, frames, pick_number, pick_shape

#: A transposing copy works in tiles of two dimensions, so any two may be the large ones.
_SHAPES = frames(
    matrix="NxL",
    vector="L",
    cube="2xNxL Nx2xL NxLx3 1xNxL",
    images="2xNxLx3 1xNx2xL 2x3xNxL 1x4xNxL NxLx1x1 Nx3x2xL 2xNx1xLx2 1x3x2xNxL",
)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _pick_stored(pick: Pick, x: Array) -> Array:
    """The oracle knows the result's strides only if the layout is on the operand itself."""
    others = (layouts.TRANSPOSED, layouts.PERMUTED, layouts.CHANNELS_LAST)
    suited = {layout.name: layout for layout in others if x.ndim in layout.ranks}
    if x.host:  # the suite leaves these alone
        suited |= {layout.name: layout for layout in (layouts.STRIDED, layouts.MISALIGNED)}
    return x.laid_out(pick.among("stored", {"any": {"any": layouts.PLAIN}, "known": suited}))


def _pick_format(pick: Pick, shape: Shape) -> dict[str, torch.memory_format]:
    named = {"contiguous": torch.contiguous_format}
    if len(shape) in _CHANNELS_LAST:
        named["channels-last"] = _CHANNELS_LAST[len(shape)]
    chosen = pick.choice("format", {"default": None, **named})
    return {} if chosen is None else {"memory_format": chosen}


@space("clone", "contiguous", values=MOVED_VALUES, corners=24)
def clone(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x = _pick_stored(pick, elements(draw, pick_shape(pick, _SHAPES), dtype))
    return pick.call(x, **_pick_format(pick, x.shape))


def _pick_target(pick: Pick, dtype: torch.dtype) -> torch.dtype:
    classes = {
        "same": [],
        "wide": [torch.float32, torch.float64, torch.complex64],
        "narrow": [*dtypes.HALVES],
        "whole": [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool],
    }
    others = {name: [x for x in targets if x != dtype] for name, targets in classes.items()}
    return pick.among("dtype", {**others, "same": [dtype]})


@space("to", values=("nan", "inf", "-inf", "zero"), corners=32)
def to(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    shape, target = pick_shape(pick, _SHAPES, 2), _pick_target(pick, dtype)
    route = pick.choice("route", ("on-device", "to-host", "from-host"))
    if target == dtype:
        x = elements(draw, shape, dtype)
    elif target == torch.bool:
        x = tiled(shape, lambda shape: draw.integers(shape, dtype, -1, 1))
    else:
        x = tiled(shape, lambda shape: draw.ordinary(shape, dtype, -100 * target.is_signed, 100))
    x = _pick_stored(pick, x.on_host() if route == "from-host" else x)
    options: dict[str, Any] = _pick_format(pick, shape)
    if route != "to-host" and pick.detail("non-blocking", (False, True)):
        options["non_blocking"] = True
    devices: dict[str, list[Any]] = {"to-host": ["cpu"], "from-host": [DEVICE]}
    return pick.call(x, *devices.get(route, []), target, copy=target == dtype, **options)


def _pick_fill(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> list[Any]:
    return [pick_number(pick, draw, dtype)] if "full" in op.name else []


@space("zeros_like", "ones_like", "full_like", "empty_like")
def like(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("shape", (2, 0, 4))
    shape = batch.shape(*pick.sizes(batch.dim("length"), cost=batch.numel))
    other = pick.detail(
        "of", {"same": dtype, "other": torch.int32 if dtype == torch.float32 else torch.float32}
    )
    x, options = _pick_stored(pick, elements(draw, shape, other)), {} if other == dtype else {"dtype": dtype}
    return pick.call(x, *_pick_fill(op, dtype, pick, draw), **options, **_pick_format(pick, shape))


@space("zeros", "ones", "full", "empty", "new_zeros", "new_ones", "new_full", "new_empty", values=())
def new(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("shape", (1, 3))
    shape = batch.shape(*pick.sizes("length", cost=batch.numel))
    fill = _pick_fill(op, dtype, pick, draw)
    if op.name.startswith("new"):
        return pick.call(draw.ordinary((), dtype), shape, *fill)
    return pick.call(shape, *fill, dtype=dtype, device=DEVICE)


@space("scalar_tensor")
def scalar_tensor(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    return pick.call(pick_number(pick, draw, dtype), dtype=dtype, device=DEVICE)


@space("empty_strided", "new_empty_strided", "empty_permuted", values=())
def strided(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("shape", (2, 4))
    shape = batch.shape(*pick.sizes("length", cost=lambda n: 2 * batch.numel(n)))
    order = tuple(draw.permutation(len(shape)).data.tolist())
    if op.name == "empty_permuted":
        return pick.call(shape, order, dtype=dtype, device=DEVICE)
    strides = tuple(np.multiply(layouts.dense_strides(shape, order), pick.detail("step", (1, 2, 0))).tolist())
    if op.name == "empty_strided":
        return pick.call(shape, strides, dtype=dtype, device=DEVICE)
    return pick.call(draw.ordinary((), dtype), shape, strides)


@space("fill", values=MOVED_VALUES, corners=12)
def fill(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x = elements(draw, pick_shape(pick, _SHAPES), dtype)
    given = pick.among("given", {"number": ["number"], "tensor": ["tensor", "host", "uint8"]})
    if given == "number":
        return pick.call(x, pick_number(pick, draw, dtype))
    value = draw.integers((), torch.uint8, 1, 99) if given == "uint8" else elements(draw, (), dtype)
    return pick.call(x, value.on_host() if given == "host" else value)


@space("zero_", "resolve_conj", "resolve_neg", values=("nan", "-inf"))
def in_any_shape(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("shape", (1, 3))
    x = elements(draw, batch.shape(*pick.sizes("length", cost=batch.numel)), dtype)
    return pick.call(x.as_written() if op.name == "zero_" else x)
