"""Vector norms, and the operators that scale by one."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    array,
    dtypes,
    extra_calls,
    leave_out,
    with_special_values,
)
from torchstone.operators.linalg.matrices import ANY_RANK, Matrices
from torchstone.operators.reductions.line_contents import SPREAD, UNEQUAL
from torchstone.operators.reductions.reduction_family import NO_UPCAST, ReductionSpec, float_casts, scan

_ORDERS = (2, 1, math.inf, 3.0, 0, -math.inf, 0.5, -1.5)


def _wider_casts(dtype: torch.dtype) -> Sequence[torch.dtype]:
    return [target for target in float_casts(dtype) if torch.promote_types(dtype, target) == target]


_NORM = ReductionSpec(
    SPREAD,
    options=[{"ord": p} for p in _ORDERS],
    more_options=[{"dim": None, "keepdim": True}],
    casts=_wider_casts,
    invalid=[{"dtype": torch.float16}, {"dtype": torch.complex64}],
    refused_dtypes=[torch.int64],
    omitted=[NO_UPCAST],
)
_NORM.register("linalg.vector_norm")
_ZEROS = Limitation("typical", "they would count the zeros of masked elements", part="finite negative orders")
_NORM.masked(options=_NORM.options[:-1], omitted=[NO_UPCAST, _ZEROS]).register("masked.norm")
_ALIAS = replace(_NORM, is_composite=True)
replace(_ALIAS, options=[{"p": p} for p in _ORDERS if math.isfinite(p)]).register("norm")
replace(_ALIAS, options=[{"p": math.inf}, {"p": -math.inf}], empty="error").register("norm.inf")
_FRO = replace(_ALIAS, dim_kinds=["whole", "one"], options=[{"p": "fro"}, {}], more_options=[{"dim": (0, 2)}])
_FRO.register("norm.fro")


@extra_calls("sizes", "linalg.vector_norm")
def _long_unequal_lines(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Long lines of like contents have like norms, which could change places unseen."""
    if dtype == torch.float32:
        rows = UNEQUAL.sensitive(draw, (2, 65537), dtype)
        yield Call("unequal+2x65537+dim=1", array(rows, dtype), dim=1)
        yield Call("unequal+65537x2+dim=0", array(rows.T.copy(), dtype), dim=0)


def _nearby(x: Array, length: int, draw: Draw) -> tuple[Array]:
    return (draw.magnitudes(x.shape, x.dtype, -7, -5),)


_DIST = ReductionSpec(SPREAD, ["whole"], more_args=_nearby, is_composite=True)
replace(_DIST, options=[{"p": p} for p in _ORDERS if p != 0]).register("dist")
leave_out(Limitation("gradients", "PyTorch's backward formula raises on any device", part="p=0"), "dist")


@extra_calls("arguments", "dist")
def _unlike_operands(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary((3, 1, 7), dtype)
    yield Call("broadcast", x, draw.ordinary((5, 1), dtype))
    yield Call("0-dim", draw.ordinary((), dtype), x, 1)
    yield Call("with-float32", x, draw.ordinary(7, torch.float32), 3)


@extra_calls("values", "dist")
def _special_in_other(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    x = draw.ordinary(37, dtype)
    yield Call("p=0", x, draw.sprinkled(x, [5], share=0.5), 0)
    yield Call("same", x, x.with_values(x.data))
    yield Call("close", x, x.with_values(x.data * (1 + 4 * dtypes.format_of(dtype).eps)))
    yield from with_special_values(Call("pair", x, draw.ordinary(37, dtype)), draw, ("nan", "inf"))


class NuclearNorm(Family):
    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("batch", draw.ordinary((3, 5, 2, 7), dtype), "nuc", (1, 3))
        yield Call("matrix", draw.ordinary((7, 5), dtype), "nuc")
        yield Call("keepdim", draw.ordinary((5, 3, 7), dtype), "nuc", (-1, 0), True)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for height, width in ((0, 3), (1, 1), (1, 9), (9, 1), (33, 31), (3, 257), (257, 3)):
            yield Call(f"{height}x{width}", draw.ordinary((height, width), dtype), "nuc")

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("vector", draw.ordinary(5, dtype), "nuc")
        yield Call("dim=1_1", draw.ordinary((3, 5), dtype), "nuc", (1, 1))

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        start = Matrices(draw, dtype, (3,), 6, 4)
        for pattern in ("identity", *ANY_RANK):
            yield Call(pattern, replace(start, pattern=pattern).general(), "nuc", (1, 2))
        for power in (-20, 20):
            yield Call(f"scale=2^{power}", replace(start, scale=2.0**power).general(), "nuc", (1, 2))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("matrices", Matrices(draw, dtype, (7,), 8, 8).general().as_batch(), "nuc", (1, 2))


NuclearNorm().register("norm.nuc")
leave_out(Limitation("outliers", "PyTorch leaves open what decompositions do with NaN"), "norm.nuc")

_SCALING = scan(SPREAD, refused_dtypes=[torch.int64], is_composite=True)
replace(
    _SCALING,
    dim_kinds=["one", "several"],
    options=[{"p": 2.0}, {"p": 1.0}, {"p": math.inf}, {"p": 3.0}, {"eps": 7.3}],
    more_options=[{"p": 0.5}],
).register("nn.functional.normalize")
_MASKED_OPTIONS = [{"ord": 2.0}, {"ord": 1.0}, {"ord": math.inf}, {"ord": 2.0, "eps": 7.3}]
_SCALING.masked(options=_MASKED_OPTIONS, masked_options=[{"ord": 0.5, "dim": 1}]).register("masked.normalize")
_MAXNORMS = {2.0: 1.7, 1.0: 9.1, math.inf: 0.6, 3.0: 0.9, 0.5: 40.3}
replace(
    _SCALING,
    contents=UNEQUAL,
    options=[{"p": p, "maxnorm": limit} for p, limit in _MAXNORMS.items()],
    more_options=[{"dim": 1, "maxnorm": 0.0}, {"dim": 1, "maxnorm": 1e4}],
    invalid=[{"p": 0}, {"p": -1}, {"maxnorm": -1.0}],
    reduces_others=True,
).register("renorm")


@extra_calls("sizes", "renorm")
def _empty_slices(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for shape, dim in (((0, 3), 0), ((3, 0), 0), ((2, 0, 3), -1)):
        yield Call(f"{'x'.join(map(str, shape))}+dim={dim}", draw.ordinary(shape, dtype), 2.0, dim, 1.7)
