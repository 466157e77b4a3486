"""The space of scaled products of 8-bit matrices: the arguments that both the CPU and CUDA take."""

import math

import torch

from torchstone.operators import Call, Draw, Operator, Pick, Shape, explicit, space
from torchstone.operators.products.product_operands import MOST_NARROW_TERMS, product_cost, small_integers
from torchstone.operators.products.scaled_mm_calls import ScaledMm

#: CUDA wants `k` and `n` in multiples of this.
_TILE = 16
#: The other format of each. Training multiplies gradients in one by weights in the other.
_PARTNERS = {torch.float8_e4m3fn: torch.float8_e5m2, torch.float8_e4m3fnuz: torch.float8_e5m2fnuz}
_PARTNERS |= {second: first for first, second in _PARTNERS.items()}
_SCALES: dict[str, dict[str, Shape | None]] = {
    "rowwise": {"rowwise": None},
    "tensorwise": {"0-dim": (), "1-dim": (1,), "2-dim": (1, 1)},
}


def _cost(m: int, k_tiles: int, n_tiles: int) -> float:
    """Small calls are discounted, or the budget would leave them at one tile."""
    k, n = k_tiles * _TILE, n_tiles * _TILE
    work = product_cost((m + n) * k, m * n, k)
    return max(work / 16, work - 60_000)


@space(ScaledMm, corners=96)
def scaled_mm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    m, k_tiles, n_tiles = pick.sizes("m", "k-tiles", "n-tiles", cost=_cost)
    k, n, single = k_tiles * _TILE, n_tiles * _TILE, pick.among("scales", _SCALES)
    results: dict[str, list[torch.dtype | None]] = {"bfloat16": [torch.bfloat16], "float16": [torch.float16]}
    other = {"none": (dtype, dtype), "a": (_PARTNERS[dtype], dtype)}
    if single is not None:
        results |= {"float32": [torch.float32], "8-bit": [dtype, None]}
        other["b"] = dtype, _PARTNERS[dtype]
    out_dtype, (a_dtype, b_dtype) = pick.among("out_dtype", results), pick.choice("other-format", other)

    a, b = (
        small_integers(draw, (m, k), a_dtype, 1),
        small_integers(draw, (k, n), b_dtype, MOST_NARROW_TERMS / max(k, 1)),
    )
    step = max(k, 1) * (2 if pick.flag("sliced") else 1)
    a, b = a.laid_out(explicit((step, 1))), b.laid_out(explicit((1, step)))
    # Results of about 4 stay within an 8-bit dtype, whichever way `scale_result` takes them.
    unit, shapes = 2 / math.sqrt(min(max(k, 1), MOST_NARROW_TERMS)), ((m, 1), (1, n))
    scale_a, scale_b = (
        draw.ordinary(shape if single is None else single, torch.float32, size / 2, size * 2)
        for shape, size in zip(shapes, (unit, 1), strict=True)
    )
    bias = None
    if out_dtype != torch.float32 and pick.flag("bias"):
        bias = draw.ordinary(n, torch.float16 if out_dtype == torch.float16 else torch.bfloat16)
    options = {"use_fast_accum": True} if pick.flag("use_fast_accum") else {}

    if op.name == "torch._scaled_mm":
        scale_result = draw.ordinary(1, torch.float32, 2.5, 3.5) if pick.flag("scale_result") else None
        return pick.call(a, b, scale_a, scale_b, bias, scale_result, out_dtype, **options)
    recipe, swizzle = [int(single is None)], [0]
    contraction = [[1, 0]] if pick.flag("contraction_dim") else []
    scales = [scale_a], recipe, swizzle, [scale_b], recipe, swizzle
    return pick.call(a, b, *scales, bias, out_dtype, *contraction, **options)
