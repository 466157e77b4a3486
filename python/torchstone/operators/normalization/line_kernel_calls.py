"""The kernels behind layer, RMS, group and weight normalisation, called directly."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    MISALIGNED,
    PLAIN,
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Layout,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    describe,
    dtypes,
    leave_out,
)
from torchstone.operators.normalization.kernel_results import Results, only_wanted
from torchstone.operators.normalization.line_inputs import (
    SHORT,
    fixed,
    incoming_for,
    lines_of,
    reshaped,
    saved,
    statistics_of,
)
from torchstone.operators.normalization.normalization_calls import (
    FUNCTIONAL_GROUP,
    FUNCTIONAL_LAYER,
    NATIVE_GROUP,
    NATIVE_LAYER,
    RMS,
)

LAYER_BACKWARD = Aten(
    "native_layer_norm_backward", dtypes.FLOATS, of=(FUNCTIONAL_LAYER, NATIVE_LAYER), in_models=True
)
FUSED_RMS = Aten("_fused_rms_norm", dtypes.FLOATS, of=(RMS,), in_models=True)
RMS_BACKWARD = Aten("_fused_rms_norm_backward", dtypes.FLOATS, of=(RMS,), on_cpu=False, in_models=True)
GROUP_BACKWARD = Aten("native_group_norm_backward", dtypes.FLOATS, of=(FUNCTIONAL_GROUP, NATIVE_GROUP))
WEIGHT_NORM = Aten("_weight_norm_interface", dtypes.FLOATS)
WEIGHT_NORM_BACKWARD = Aten("_weight_norm_interface_backward", dtypes.FLOATS)

#: The output masks, by the initials of what they ask for: the gradients of input, weight and bias.
MASKS = ("iwb", "i", "w", "b", "iw", "ib", "wb")


def mask_of(wanted: str, initials: str = "iwb") -> list[bool]:
    return [initial in wanted for initial in initials]


def saved_epsilon(count: int) -> float:
    return 0.5 if count < SHORT else 1e-5


def weight_of(shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    """Mostly positive, so that the weighted gradient keeps its mean."""
    return draw.ordinary(shape, dtype, -1, 3)


def over_last_dimensions(
    op: Operator,
    dtype: torch.dtype,
    draw: Draw,
    rows: Shape,
    line: Shape,
    wanted: str,
    *,
    affine: bool = True,
) -> tuple[Any, ...]:
    """The arguments of layer or RMS normalisation's backward. Without `affine`, only needed parameters."""
    is_rms, count = op.aten is RMS_BACKWARD, math.prod(line)
    x = lines_of(math.prod(rows), count, dtype, draw)
    statistics = statistics_of(x, saved_epsilon(count), centred=not is_rms)
    stored_in = dtypes.compute_type(dtype) if is_rms else dtype
    mean, scale = (saved(part.reshape((*rows, *[1] * len(line))), stored_in) for part in statistics)
    incoming, x = (reshaped(part, rows + line) for part in (incoming_for(x, *statistics, draw), fixed(x)))
    weight = weight_of(line, dtype, draw) if affine or "w" in wanted else None
    if is_rms:
        return incoming, x, line, scale, weight, mask_of(wanted, "iw")
    bias = fixed(draw.ordinary(line, dtype)).laid_out(mean.layout) if affine or "b" in wanted else None
    return incoming, x, line, mean, scale, weight, bias, mask_of(wanted)


class OverLastDimensions(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("general", *over_last_dimensions(op, dtype, draw, (2, 3), (3, 7), "iwb"))
        yield Call("bare", *over_last_dimensions(op, dtype, draw, (5,), (40,), "i", affine=False))


class FusedRms(AtenFamily):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("general", draw.ordinary((2, 3, 3, 7), dtype), (3, 7), draw.ordinary((3, 7), dtype), 0.25)
        yield Call("bare", draw.ordinary((5, 40), dtype, -(2**-9), 2**-9), (40,), None, None)


def by_group(
    dtype: torch.dtype,
    draw: Draw,
    shape: Shape,
    groups: int,
    wanted: str,
    *,
    affine: bool = True,
    layout: Layout = PLAIN,
) -> tuple[Any, ...]:
    batch, channels, *plane = shape
    count = channels // groups * math.prod(plane)
    x = lines_of(batch * groups, count, dtype, draw)
    statistics = statistics_of(x, saved_epsilon(count))
    incoming, x = (
        reshaped(part, shape).laid_out(layout) for part in (incoming_for(x, *statistics, draw), fixed(x))
    )
    mean, scale = (array(part.reshape(batch, groups), dtype) for part in statistics)
    weight = weight_of((channels,), dtype, draw).laid_out(layout) if affine or wanted != "i" else None
    return incoming, x, mean, scale, weight, batch, channels, math.prod(plane), groups, mask_of(wanted)


class _Contiguous(AtenFamily):
    def traits(self) -> Traits:
        return Traits(layout_sensitive=True)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("layouts", "CUDA's kernel takes only contiguous operands, and its space has offsets")


class GroupBackward(_Contiguous):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("general", *by_group(dtype, draw, (2, 6, 3, 7), 2, "iwb"))
        yield Call("matrix", *by_group(dtype, draw, (7, 36), 3, "iwb"))
        yield Call("bare", *by_group(dtype, draw, (3, 5, 19), 5, "i", affine=False))


def by_direction(
    op: Operator,
    dtype: torch.dtype,
    draw: Draw,
    size: int,
    others: Shape,
    *,
    last: bool,
    misaligned: bool = False,
) -> tuple[Any, ...]:
    """For weight normalisation or its backward, with `size` norms in the first or last dimension."""
    layout, dim = MISALIGNED if misaligned else PLAIN, len(others) if last else 0

    def placed(lines: Array, shape: Shape) -> Array:
        data = np.moveaxis(lines.data.reshape(size, *shape), 0, dim)
        return lines.like(np.ascontiguousarray(data), lines.dtype).laid_out(layout)

    v, ones = lines_of(size, math.prod(others), dtype, draw), (1,) * len(others)
    gain = placed(draw.ordinary(size, dtype), ones)
    if op.aten is WEIGHT_NORM:
        return placed(v, others), gain, dim
    norms = array(np.linalg.norm(v.data, axis=1), dtypes.compute_type(dtype))
    incoming = incoming_for(v, *statistics_of(v, 0.0, centred=False), draw)
    return placed(incoming, others), placed(fixed(v), others), gain, placed(norms, ones), dim


class WeightNorm(_Contiguous):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("first", *by_direction(op, dtype, draw, 5, (3, 2, 7), last=False))
        yield Call("last", *by_direction(op, dtype, draw, 19, (3, 5), last=True))


def _layer_backward(
    incoming: torch.Tensor,
    x: torch.Tensor,
    shape: Sequence[int],
    mean: torch.Tensor,
    scale: torch.Tensor,
    *others: Any,
) -> Results:
    """For a 16-bit input the CPU takes only 16-bit statistics, and CUDA only 32-bit ones.

    So they get the dtype that the device's forward kernel saves, which holds their values exactly.
    """
    if x.dtype in dtypes.HALVES:
        saved = torch.native_layer_norm(x.new_ones(1, 8), (8,), None, None, 1.0)[1]
        mean, scale = mean.to(saved), scale.to(saved)  # not by its dtype, which a script would fix
    return only_wanted(LAYER_BACKWARD)(incoming, x, shape, mean, scale, *others)


OverLastDimensions().declare(LAYER_BACKWARD, RMS_BACKWARD)
FusedRms().declare(FUSED_RMS)
GroupBackward().declare(GROUP_BACKWARD)
WeightNorm().declare(WEIGHT_NORM, WEIGHT_NORM_BACKWARD)

describe(Traits(function=_layer_backward), LAYER_BACKWARD.name)
for _info in (RMS_BACKWARD, GROUP_BACKWARD):
    describe(Traits(function=only_wanted(_info)), _info.name)

leave_out(
    Limitation("combinations", "CUDA refuses them", part="float32 parameters", only_in=dtypes.HALVES),
    *(x.name for x in (LAYER_BACKWARD, FUSED_RMS, RMS_BACKWARD, GROUP_BACKWARD)),
)
leave_out(
    Limitation("combinations", "kernels take them for contiguous", part="other layouts of saved statistics"),
    LAYER_BACKWARD.name,
    RMS_BACKWARD.name,
)
leave_out(
    Limitation(
        "combinations", "PyTorch refuses it on every device", part="the bias's gradient without a weight"
    ),
    GROUP_BACKWARD.name,
)
