"""Valid calls of fake quantization. Operands spread over all levels, and past both ends."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from torchstone.operators import DENSE, Array, Call, Data, Dim, Draw, Operator, Pick, Shape, array, space
from torchstone.operators.shape.frames import BRIEFLY_ALONG, Frames, frames, pick_frame, resized

_LEVELS = {"uint8": (0, 255), "int8": (-128, 127), "uint4": (0, 15), "int4": (-8, 7)}
_CLASSES = {"unsigned": ["uint8", "uint4"], "signed": ["int8", "int4"]}
#: L is the number of channels.
_MATRICES = frames(last="NxL 2xNxL Nx1xL", first="LxN Lx2xN LxNx3", inner="2xLxN NxLx3 2xLxNx3")
_ROWS = frames(matrix="LxN", higher="Lx2xN LxNx3 LxNx1x2")


def _pick_shape(pick: Pick, classes: Frames, least: int) -> tuple[Shape, int]:
    frame = pick_frame(pick, classes)
    others = Dim("others", least) if "N" in frame.parts else frame.dim("others")
    sizes = pick.sizes(Dim("length", 1), others, cost=lambda *n: 2 * math.prod(frame.shape(*n)))
    return frame.shape(*sizes), frame.axis


@dataclass(frozen=True)
class _Grid:
    """An operand, and for each of its channels, or for all, a scale and a whole zero point."""

    x: Array
    scale: Array
    zero: Data
    #: The arguments after the zero point: the axis if there is one, and the least and greatest level.
    rest: tuple[int, ...]


def _pick_grid(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> _Grid:
    by_channel, is_backward = "channel" in op.name, op.name.endswith("backward")
    shape, axis = _pick_shape(pick, _MATRICES if is_backward else BRIEFLY_ALONG, int(is_backward))
    least, most = _LEVELS[pick.among("levels", _CLASSES)]
    each = resized((1,) * len(shape), axis, shape[axis] if by_channel else 1)
    zero = draw.integers(each, torch.int64, 0 if is_backward and not by_channel else least, most).data
    reach = (most - least) // 8 + 1
    steps = draw.integers(shape, torch.int64, least - reach, most + reach).data
    if not is_backward and pick.choice("scale", ("any", "ties")) == "ties":
        scale, zero = 2.0 ** draw.integers(each, torch.int64, -4, 1).data, zero // 2 * 2
        steps = steps + draw.mask(shape).data / 2
    else:
        scale = draw.ordinary(each, torch.float32, 0.01, 0.7).data
        steps = steps + draw.ordinary(shape, torch.float32, -0.49, 0.49).data
    x = array((steps - zero) * scale, dtype, broadcastable=True)
    rest = (axis, least, most) if by_channel else (least, most)
    return _Grid(x, array(scale.ravel(), torch.float32), zero.ravel(), rest)


@space("aten.fake_quantize_per_tensor_affine_cachemask")
def per_tensor(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    grid = _pick_grid(op, dtype, pick, draw)
    return pick.call(grid.x, grid.scale.data.item(), grid.zero.item(), *grid.rest)


@space("aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def with_tensors(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    grid, shape = _pick_grid(op, dtype, pick, draw), pick.detail("parameters", {"1d": (1,), "0d": ()})
    scale, zero = (
        array(grid.scale.data.reshape(shape), torch.float32),
        array(grid.zero.reshape(shape), torch.int32),
    )
    return pick.call(grid.x, scale, zero, array([not pick.flag("disabled")], torch.int64), *grid.rest)


def _inexact_zero(grid: _Grid, draw: Draw) -> Array:
    return array(grid.zero + draw.ordinary(grid.zero.shape, torch.float32, -0.4, 0.4).data, torch.float32)


@space("aten.fake_quantize_per_channel_affine_cachemask")
def per_channel(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    grid = _pick_grid(op, dtype, pick, draw)
    zero = _inexact_zero(grid, draw) if pick.flag("float-zero") else array(grid.zero, torch.int32)
    return pick.call(grid.x, grid.scale, zero, *grid.rest)


@space(
    *(
        f"aten._fake_quantize_learnable_per_{unit}_affine{direction}"
        for unit in ("tensor", "channel")
        for direction in ("", "_backward")
    )
)
def learnable(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Training moves a zero point off the whole numbers, and even out of the levels."""
    grid = _pick_grid(op, dtype, pick, draw)
    zero = _inexact_zero(grid, draw)
    if pick.flag("zero-outside"):
        zero = zero.with_values(np.append(grid.rest[-1] + 2.3, zero.data[1:]))
    incoming = [draw.ordinary(grid.x.shape, dtype)] if op.name.endswith("backward") else []
    return pick.call(*incoming, grid.x, grid.scale, zero, *grid.rest, pick.detail("factor", (1.0, 0.3)))


@space("aten._fused_moving_avg_obs_fq_helper")
def observing(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Before the first observation, the running extremes are infinite."""
    (shape, _), per_row = _pick_shape(pick, _ROWS, 1), pick.flag("per-row")
    states = {"later": (1, 1), "first": (1, 1), "frozen": (0, 1), "observing": (1, 0), "off": (0, 0)}
    state, count = pick.choice("state", tuple(states)), shape[0] if per_row else 1
    x = draw.magnitudes(shape, dtype, -2, 2, signed=pick.choice("signed", (True, False)))
    extremes = [draw.ordinary(count, dtype, *ends).data for ends in ((-3, -1), (1, 3))]
    if state == "first":
        extremes = [np.full(count, np.inf), np.full(count, -np.inf)]
    kept = [
        *(array(values, dtype) for values in (*extremes, np.ones(count))),
        array([3] * count, torch.int32),
    ]
    return pick.call(
        x,
        *(array([switch], torch.int64) for switch in states[state]),
        *(operand.as_written().laid_out(DENSE) for operand in kept),
        pick.detail("averaging", (0.25, 0.01, 1.0)),
        *_LEVELS[pick.among("levels", _CLASSES)],
        0,
        per_row,
        pick.flag("symmetric"),
    )
