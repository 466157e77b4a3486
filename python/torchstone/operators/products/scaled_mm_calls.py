"""Scaled products of 8-bit matrices, within what CUDA takes: sizes in sixteens, and a column-major `b`."""

import torch

from torchstone.operators import Array, Call, Calls, Draw, Operator, calls, layouts, old_describe

_NAMES = ("torch._scaled_mm", "torch._scaled_mm_v2")

old_describe(*_NAMES, layout_sensitive=True)
old_describe(
    "sparse.mm", "sparse.sampled_addmm", excluded="it takes sparse tensors, which the suites do not make"
)


def _call(
    op: Operator,
    label: str,
    draw: Draw,
    factors: tuple[Array, Array],
    *,
    rowwise: bool = False,
    bias: Array | None = None,
    out_dtype: torch.dtype = torch.bfloat16,
) -> Call:
    a, b = factors[0], factors[1].laid_out(layouts.TRANSPOSED)
    shapes = ((a.shape[0], 1), (1, b.shape[1])) if rowwise else ((1,), (1,))
    scales = [draw.ordinary(shape, torch.float32, 0.25, 2) for shape in shapes]
    if op.name == "torch._scaled_mm":
        return Call(label, a, b, *scales, bias=bias, out_dtype=out_dtype)
    recipe, swizzle = [int(rowwise)], [0]
    return Call(label, a, b, scales[:1], recipe, swizzle, scales[1:], recipe, swizzle, bias, out_dtype)


def _whole(draw: Draw, dtype: torch.dtype, m: int, n: int, k: int) -> tuple[Array, Array]:
    return draw.integers((m, k), dtype, -2, 2), draw.integers((k, n), dtype, -2, 2)


@calls("typical", *_NAMES)
def typical(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    bias = draw.ordinary(32, torch.bfloat16)
    yield _call(op, "bias", draw, _whole(draw, dtype, 7, 32, 48), bias=bias)
    yield _call(op, "rowwise", draw, _whole(draw, dtype, 7, 32, 48), rowwise=True)
    fractions = draw.ordinary((7, 16), dtype), draw.ordinary((16, 32), dtype)
    yield _call(op, "float32", draw, fractions, out_dtype=torch.float32)


@calls("sizes", *_NAMES)
def sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for m, n, k in ((1, 16, 16), (33, 48, 80), (129, 144, 272), (4097, 16, 16), (3, 4112, 16), (3, 16, 1040)):
        yield _call(op, f"{m}x{n}x{k}", draw, _whole(draw, dtype, m, n, k), out_dtype=torch.float32)


@calls("errors", *_NAMES)
def errors(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _call(op, "inner-sizes", draw, (draw.integers((3, 16), dtype), draw.integers((32, 16), dtype)))
