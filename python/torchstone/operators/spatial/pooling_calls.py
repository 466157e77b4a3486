"""Average and max pooling over sliding, adaptive and fractional windows."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    array,
    calls,
    dtypes,
    layouts,
    old_describe,
    with_special_values,
)
from torchstone.operators.spatial.spatial_shapes import (
    PLANES,
    each_dim,
    last,
    named,
    pick,
    rank_of,
    size_series,
)

_AVERAGE, _MAX = named("avg_pool"), named("max_pool")
_ADAPTIVE = named("adaptive_avg_pool", "adaptive_max_pool")
_FRACTIONAL = named("fractional_max_pool", ranks=(2, 3))
_ALL = (*_AVERAGE, *_MAX, *_ADAPTIVE, *_FRACTIONAL)
#: Planes small enough for bfloat16 to give each element its own value.
_PLANES = PLANES | {3: (5, 6, 7)}

Options = dict[str, Any]

old_describe(
    *named("avg_pool", "max_pool", "adaptive_avg_pool", "adaptive_max_pool", ranks=[2]), keeps_format=True
)


def _is_max(op: Operator) -> bool:
    return "max" in op.name


def _samples(shape: Shape, rank: int, dtype: torch.dtype, draw: Draw) -> Array:
    """Fractional pooling's random numbers, with so few bits that its windows do not depend on rounding."""
    size = (math.prod(shape[: -rank - 1]), shape[-rank - 1], rank)
    return array((2 * draw.indices(size, 4).data + 1) / 8, dtype)


def _with_fixed_samples(rank: int, call: Call) -> Call:
    """OpInfo leaves the samples to chance, or draws them outside [0, 1)."""
    x = call.args[0]
    samples = _samples(x.shape, rank, x.dtype, Draw(call.label))
    return Call(call.label, *call.args, **call.kwargs | {"_random_samples": samples})


for _rank, _name in enumerate(_FRACTIONAL, 2):
    old_describe(
        _name,
        function=getattr(torch.nn.functional, _name.rpartition(".")[2]),
        adapt_sample=partial(_with_fixed_samples, _rank),
    )


def _call(op: Operator, draw: Draw, label: str, x: Array, options: Options, *, indices: bool = True) -> Call:
    options = last(rank_of(op), **options)
    if _is_max(op) and indices:
        options["return_indices"] = True
    if op.name in _FRACTIONAL:
        samples = _samples(x.shape, rank_of(op), x.dtype, draw)
        options["_random_samples"] = samples.as_batch() if x.batched else samples
    return Call(label, x, **options)


def _windows(op: Operator, plane: Shape) -> dict[str, Options]:
    """Geometries that suit any plane of at least three elements each way, the most general first."""
    if op.name in _FRACTIONAL:
        return {
            "general": {
                "kernel_size": (1, 1, 2),
                "output_size": tuple(2 * size // 3 - (size < 4) for size in plane),
            },
            "halved": {"kernel_size": 2, "output_ratio": (0.45,) * 3},
        }
    if op.name in _ADAPTIVE:
        return {
            "uneven": {"output_size": tuple(size // 2 + 1 for size in plane)},
            "enlarged": {"output_size": (*plane[:-1], plane[-1] + 2)},
            "global": {"output_size": 1},
        }
    general = {"kernel_size": (2, 2, 3), "stride": (1, 3, 2), "padding": (1, 0, 1), "ceil_mode": True}
    return {
        "general": general | ({"dilation": (2, 1, 2)} if _is_max(op) else {"count_include_pad": False}),
        "overlapping": {"kernel_size": (1, 3, 3), "stride": (2, 2, 1), "padding": (0, 1, 1)},
        "tiled": {"kernel_size": 2},
    }


def _distinct(shape: Shape, rank: int, dtype: torch.dtype, draw: Draw) -> Array:
    """No two elements of a plane are equal, so each maximum has one index and one gradient."""
    count = math.prod(shape[-rank:])
    order, jitter = draw.rng("distinct", shape).random((2, math.prod(shape[:-rank]), count))
    whole = np.argsort(order, kind="stable") - count // 2
    values = (whole + 0.4 * jitter) / 32 if dtype.is_floating_point else whole
    return array(values.reshape(shape), dtype, broadcastable=True)


@calls("typical", *_ALL)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    plane = _PLANES[rank]
    geometries = _windows(op, plane)
    for index, (label, options) in enumerate(geometries.items()):
        x = _distinct((2, 3, *plane), rank, dtype, draw)
        yield _call(op, draw, label, x, options, indices=index != 1)
    if op.name in _AVERAGE:
        overhanging = {"kernel_size": (2, 4, 3), "stride": 3, "padding": 1, "ceil_mode": True}
        yield _call(op, draw, "ceil_mode", x, overhanging | {"kernel_size": (2, 3, 4)})
        if rank > 1:
            yield _call(op, draw, "divisor_override", x, overhanging | {"divisor_override": 5})


@calls("values", *_ALL)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    # 19 channels fill a vector and leave a tail, in the kernels for channels-last.
    shape = (1, 19, *{1: (11,), 2: (4, 5), 3: (3, 4, 5)}[rank])
    general, *_, final = _windows(op, shape[2:]).values()
    x = draw.ordinary(shape, dtype)
    inputs = {"ties": draw.integers(shape, dtype, 0, 1)}
    if dtype.is_signed:
        inputs["negative"] = draw.ordinary(shape, dtype, -100, -1)
    if dtype.is_floating_point:
        inputs["minus-inf"] = x.with_values(np.where(x.data < 3, -np.inf, x.data))
        inputs["lowest"] = x.with_values(np.full(shape, -dtypes.format_of(dtype).max))
        inputs["close"] = x.with_values(1 + np.rint(x.data) * dtypes.format_of(dtype).eps)
    elif _is_max(op):
        least, most = dtypes.range_of(dtype)
        inputs["lowest"] = x.with_values(np.full(shape, least))
        inputs["close"] = draw.integers(shape, dtype, most - 7, most)
        inputs["any"] = draw.any_integers(shape, dtype)
    else:
        inputs["past-2^53"] = draw.integers(shape, dtype, -(2**57), 2**57)
    for special in with_special_values(Call("x", x), draw, ("subnormal", "inf", "nan")):
        inputs[special.label.rpartition("=")[2]] = special.args[0]
    for label, operand in inputs.items():
        yield _call(op, draw, label, operand, general)
        yield _call(op, draw, f"{label}-values", operand, final, indices=False)
        if rank > 1:
            yield _call(op, draw, f"{label}-channels-last", operand.laid_out(layouts.CHANNELS_LAST), general)


@calls("sizes", *_ALL)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    for label, shape in size_series(rank, dtype):
        geometries = list(_windows(op, shape[2:]).values())
        options = geometries[0] if math.prod(shape) > 2**14 else pick(geometries, label, dtype)
        yield _call(
            op,
            draw,
            label,
            draw.ordinary(shape, dtype),
            options,
            indices=pick((True, True, False), label, torch.bool),
        )
    if op.name in _FRACTIONAL:
        return
    for width in (1, 17, 257, 4099):
        plane = (*(1 + (width > 1),) * (rank - 1), width)
        whole = {"output_size": 1} if op.name in _ADAPTIVE else {"kernel_size": plane}
        # Positive terms stall a narrow accumulator. Few terms leave a bound that shows a dropped one.
        yield _call(op, draw, f"window={width}", draw.ordinary((1, 3, *plane), dtype, 1, 4), whole)
        ends = np.zeros((1, 2, *plane))
        ends[:, 0].flat[0], ends[:, 1].flat[-1] = 3 * width, 5 * width
        yield _call(op, draw, f"window={width}-ends", array(ends.clip(0, 2**14), dtype), whole)


@calls("arguments", *_AVERAGE, *_MAX)
def sliding_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    for index in range(24):
        rng = draw.rng("geometry", index)
        kernel, dilation = (
            each_dim(rng, rank, 1, 7 - rank),
            each_dim(rng, rank, 1, 3 if _is_max(op) and index % 3 else 1),
        )
        options: Options = {
            "kernel_size": kernel,
            "stride": each_dim(rng, rank, 1, 4),
            "padding": each_dim(rng, rank, 0, np.floor_divide(kernel, 2)),
            "ceil_mode": index % 2 == 0,
        }
        if _is_max(op):
            options["dilation"] = dilation
        else:
            options["count_include_pad"] = index % 4 < 2
            if rank > 1 and index % 3 == 0:
                options["divisor_override"] = (1, 7, -3)[index // 3 % 3]
        reach = np.multiply(dilation, np.subtract(kernel, 1)) + 1
        shape = (*[2][: index % 5], 3, *each_dim(rng, rank, reach, reach + 5))
        yield _call(
            op,
            draw,
            f"geometry-{index}",
            draw.ordinary(shape, dtype, -99, 99),
            options,
            indices=index % 7 > 1,
        )
    x = draw.ordinary((2, 3, *(5,) * rank), dtype, -99, 99)
    dropped = {"kernel_size": 2, "stride": 2, "padding": 1, "ceil_mode": True}
    yield _call(op, draw, "last-window-in-padding", x, dropped)
    if _is_max(op) or rank < 3:
        yield _call(op, draw, "kernel-past-plane", x, {"kernel_size": 7, "stride": 1, "padding": 2})
        yield _call(op, draw, "only-a-partial-window", x, {"kernel_size": 6, "stride": 2, "ceil_mode": True})


@calls("arguments", *_ADAPTIVE)
def adaptive_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    for index in range(16):
        rng = draw.rng("geometry", index)
        plane, counts = (each_dim(rng, rank, 1, (40, 12, 7)[rank - 1]) for _ in range(2))
        x = draw.ordinary((*[2][: index % 4], 3, *plane), dtype)
        yield _call(op, draw, f"geometry-{index}", x, {"output_size": counts}, indices=index % 3 > 0)
    x = draw.ordinary((2, 3, *(6,) * rank), dtype)
    for count in (2, 3, 4, 6, 12):
        yield _call(op, draw, f"6-to-{count}", x, {"output_size": count})
    if rank > 1:
        yield _call(op, draw, "keep-width", x, {"output_size": (5, 4, None)})


@calls("arguments", *_FRACTIONAL)
def fractional_arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    for index in range(12):
        rng = draw.rng("geometry", index)
        kernel, counts = each_dim(rng, rank, 1, 3), each_dim(rng, rank, 1, 5)
        least = np.add(kernel, counts)
        x = draw.ordinary((*[2][: index % 4], 3, *each_dim(rng, rank, least, least + 4)), dtype)
        yield _call(op, draw, f"geometry-{index}", x, {"kernel_size": kernel, "output_size": counts})
    yield Call("own-samples", draw.ordinary((2, 3, *_PLANES[rank]), dtype), 2, 3, return_indices=True)


@calls("errors", *_ALL)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    shape = (2, 3, *(4,) * rank)
    invalid: dict[str, Options]
    if op.name in _ADAPTIVE:
        valid, invalid = (
            {"output_size": 2},
            {"negative-size": {"output_size": -1}, "too-many-sizes": {"output_size": [2] * 4}},
        )
    elif op.name in _FRACTIONAL:
        valid, invalid = (
            {"kernel_size": 2, "output_size": 2},
            {"output-too-large": {"output_size": 4}, "no-size": {"output_size": None}},
        )
    else:
        valid = {"kernel_size": 2}
        invalid = {
            "output-too-small": {"kernel_size": 5},
            "width-too-small": {"kernel_size": (2, 2, 5)},
            "kernel=0": {"kernel_size": 0, "stride": 1},
            "stride=0": {"stride": 0},
            "padding=-1": {"padding": -1},
            "padding-past-half": {"padding": 2},
        }
        if _is_max(op):
            invalid |= {"dilation=0": {"dilation": 0}, "dilated-too-far": {"dilation": 4}}
        elif rank > 1:
            invalid["divisor=0"] = {"divisor_override": 0}
    for label, options in invalid.items():
        yield _call(op, draw, label, draw.ordinary(shape, dtype), valid | options)
    yield _call(op, draw, "empty-plane", draw.ordinary((*shape[:-1], 0), dtype), valid)
    yield _call(op, draw, "rank", draw.ordinary((2, *shape), dtype), valid)


@calls("batched", *_ALL)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = rank_of(op)
    x = _distinct((3, 2, *_PLANES[rank]), rank, dtype, draw).as_batch()
    yield _call(op, draw, "rows", x, next(iter(_windows(op, _PLANES[rank]).values())))


@calls("long", "nn.functional.adaptive_avg_pool2d", dtypes=[torch.float32])
def long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """So few terms are not zero that the bound shows any one of them."""
    data = np.zeros((1, 4097, 4099))
    data[0, ::512, ::683] = draw.ordinary((9, 7), dtype, 1, 4).data
    yield Call("global", Array(data, dtype), 1)
