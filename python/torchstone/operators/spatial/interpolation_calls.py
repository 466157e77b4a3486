"""`interpolate` in each mode, and the older operators that stand for one."""

import math
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Operator, Shape, calls, dtypes, old_describe
from torchstone.operators.spatial.spatial_shapes import PLANES, each_dim, pick, size_series

_INTERPOLATE, _ANTIALIASED = "nn.functional.interpolate", "_upsample_bilinear2d_aa"
_OLDER = {"nn.functional.upsample_nearest": "nearest", "nn.functional.upsample_bilinear": "bilinear"}
_RANKS = {"linear": (1,), "bilinear": (2,), "bicubic": (2,), "trilinear": (3,)}
#: A mode that is new in a later torch has other rules, and gets none of these calls.
_MODES = [f"{_INTERPOLATE}.{mode}" for mode in ("nearest", "nearest-exact", "area", *_RANKS)]
_ALL = (*_MODES, _ANTIALIASED, *_OLDER)
_PLANES = {1: (19,), 2: (5, 7), 3: (3, 5, 7)}

Options = dict[str, Any]


def _can_antialias(dtype: torch.dtype) -> bool:
    """PyTorch's CPU antialiases in no 16-bit dtype, so a backend need not either."""
    return dtype not in dtypes.HALVES


def _supported(call: Call) -> Call | None:
    return call if _can_antialias(call.args[0].dtype) or not call.kwargs.get("antialias") else None


old_describe(_INTERPOLATE, adapt_sample=_supported)
old_describe(*_ALL, keeps_format=True)
old_describe(f"{_INTERPOLATE}.area", keeps_format=False)


def _mode(op: Operator) -> str:
    return op.info.variant_test_name or _OLDER.get(op.name, "bilinear")


def _ranks(op: Operator) -> tuple[int, ...]:
    return _RANKS.get(_mode(op), (2, 1, 3))


def _styles(op: Operator, dtype: torch.dtype) -> dict[str, Options]:
    """The keywords that choose among the operator's kernels."""
    styles: dict[str, Options] = {"": {}}
    if op.name not in _OLDER and _mode(op) in _RANKS:
        styles["-aligned"] = {"align_corners": True}
    if op.name == _INTERPOLATE and _ranks(op) == (2,) and _can_antialias(dtype):
        styles["-antialiased"] = {"antialias": True}
    return styles


def _image(shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    return draw.any_integers(shape, dtype) if dtype == torch.uint8 else draw.ordinary(shape, dtype)


def _call(op: Operator, label: str, x: Array, **options: Any) -> Call:
    if op.name == _ANTIALIASED:
        size, factor = options.get("size"), options.get("scale_factor")
        factors = [factor] * 2 if isinstance(factor, float) else factor
        return Call(label, x, size, options.get("align_corners", False), factors)
    return Call(label, x, **options) if op.name in _OLDER else Call(label, x, mode=_mode(op), **options)


@calls("typical", *_ALL)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in _ranks(op):
        x = _image((2, 3, *_PLANES[rank]), dtype, draw)
        for name, style in _styles(op, dtype).items():
            yield _call(op, f"{rank}d-size{name}", x, size=(4, 3, 12)[-rank:], **style)
            yield _call(op, f"{rank}d-factor{name}", x, scale_factor=(1.57, 1.73, 0.61)[-rank:], **style)


@calls("values", *_ALL)
def values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in _ranks(op):
        x = _image((2, 3, *PLANES[rank]), dtype, draw)
        if dtype == torch.uint8:
            inputs = {
                "black-and-white": x.with_values(255 * (x.data > 127)),
                "white": x.with_values(np.full(x.shape, 255)),
            }
        else:
            inputs = {
                "nan": draw.sprinkled(x, [math.nan], share=0.005),
                "inf": draw.sprinkled(x, [math.inf, -math.inf], share=0.005),
                "large-mean": x.with_values(x.data + 1000),
                "magnitudes": draw.magnitudes(
                    x.shape, dtype, *(-12, 12) if dtype == torch.float16 else (-60, 60)
                ),
            }
        row = _image((1, 1, *(2,) * (rank - 1), 4099), dtype, draw)
        yield _call(op, f"{rank}d-long-row", row, size=(*row.shape[2:-1], 3001))
        for label, operand in inputs.items():
            for name, style in _styles(op, dtype).items():
                yield _call(op, f"{rank}d-{label}{name}", operand, size=(4, 14, 11)[-rank:], **style)


def _nearby(plane: Shape, dtype: torch.dtype, style: Options) -> Shape:
    """In float32, whose gradients are tested too, long dimensions double: their coordinates stay exact."""
    near = (*(length - 1 for length in plane[:-1]), plane[-1] + 3)
    doubled = [2 * length - style.get("align_corners", False) for length in plane]
    options = zip(near, doubled, strict=True)
    return tuple(twice if dtype == torch.float32 and twice > 128 else size for size, twice in options)


@calls("sizes", *_MODES, _ANTIALIASED)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    styles = list(_styles(op, dtype).values())
    for rank in _ranks(op):
        for label, shape in size_series(rank, dtype):
            if pick(_ranks(op), label, dtype) == rank or label == "large-plane":
                style = pick(styles, label, dtype)
                size = _nearby(shape[2:], dtype, style)
                yield _call(
                    op,
                    f"{rank}d-{label}",
                    _image(shape, dtype, draw),
                    size=size,
                    **style,
                )


@calls("arguments", *_ALL)
def arguments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for rank in _ranks(op):
        x = _image((2, 3, *(4, 6, 8)[-rank:]), dtype, draw)
        plane = x.shape[2:]
        for name, style in _styles(op, dtype).items():
            resizes: dict[str, Options] = {
                "same": {"size": plane},
                "width-only": {"size": (*plane[:-1], 11)},
                "first-only": {"size": (7, *plane[1:])},
                "to-one": {"size": (1,) * rank},
                **{f"x{factor}": {"scale_factor": factor} for factor in (0.25, 0.5, 1.5, 2.0, 3.0)},
            }
            if op.name == _INTERPOLATE:
                resizes["recomputed"] = {"scale_factor": 1.7, "recompute_scale_factor": True}
            for label, resize in resizes.items():
                yield _call(op, f"{rank}d-{label}{name}", x, **resize, **style)
            point = _image((2, 3, *(1,) * rank), dtype, draw)
            yield _call(op, f"{rank}d-from-one{name}", point, size=(3,) * rank, **style)
            wide = _image((1, 2, *plane[:-1], 101), dtype, draw)
            yield _call(op, f"{rank}d-shrunk{name}", wide, size=(3,) * rank, **style)
            for index in range(4):
                rng = draw.rng("geometry", rank, name, index)
                old, new = (each_dim(rng, rank, 2, (60, 20, 8)[rank - 1]) for _ in range(2))
                yield _call(
                    op,
                    f"{rank}d-geometry-{index}{name}",
                    _image((1, 4, *old), dtype, draw),
                    size=new,
                    **style,
                )


@calls("errors", *_ALL)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = _ranks(op)[0]
    x, size = _image((2, 3, *(4,) * rank), dtype, draw), (3,) * rank
    yield _call(op, "no-size", x)
    yield _call(op, "size-and-factor", x, size=size, scale_factor=2.0)
    yield _call(op, "too-many-sizes", x, size=(*size, 3))
    yield _call(op, "negative-size", x, size=(*size[1:], -1))
    yield _call(op, "empty-plane", _image((*x.shape[:-1], 0), dtype, draw), size=size)
    if _mode(op) != "area":
        yield _call(op, "output-too-small", x, scale_factor=0.2)


@calls("batched", *_MODES, _ANTIALIASED)
def batched(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    rank = _ranks(op)[0]
    yield _call(op, "rows", _image((3, 2, *_PLANES[rank]), dtype, draw).as_batch(), size=(4, 8, 11)[-rank:])
