"""Valid calls of the kernels beneath softmax, scans and norms. Most have one size that varies."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Draw, Operator, Pick, array, catalogue, dtypes, space, terms
from torchstone.operators.given_outputs import blank
from torchstone.operators.private_kernels import pick_contiguous
from torchstone.operators.reductions import line_contents
from torchstone.operators.reductions.reduction_family import ReductionSpec, arranged, float_casts, scan
from torchstone.operators.reductions.reduction_spaces import NON_FINITE, pick_dims, pick_operand, spec_of
from torchstone.operators.reductions.sites import Site, pick_site

_ORDERS: dict[str, list[Any]] = {"2": [2], "1": [1], "other": [3.0, 0.5, -1.5]}
_NORM_ORDERS: dict[str, Any] = _ORDERS | {"2": [2, None], "limit": [math.inf, -math.inf, 0]}


def _public_spec(op: Operator, **changes: Any) -> ReductionSpec:
    assert op.aten
    return replace(spec_of(catalogue()[op.aten.of[0]]), is_composite=True, **changes)


def _pick_lines(
    spec: ReductionSpec, dtype: torch.dtype, pick: Pick, draw: Draw, target: torch.dtype | None = None
) -> tuple[Array, dict[str, Any]]:
    """An operand, with its `dim` and `keepdim`."""
    site = pick_site(spec, dtype, pick, work=12)
    return pick_operand(spec, site, dtype, pick, draw, target), pick_dims(spec, site, pick)


@space("aten._softmax.out", "aten._log_softmax.out", values=NON_FINITE)
def softmax(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    x, dims = _pick_lines(_public_spec(op), dtype, pick, draw)
    widens = dtype == torch.float16 and pick.flag("half_to_float")
    out = pick_contiguous(pick, "into", blank(x.shape, torch.float32 if widens else dtype))
    return pick.call(x, dims["dim"], widens, out=out)


def _weights(site: Site, dtype: torch.dtype, draw: Draw) -> Array:
    """In each line, the last element and one other outweigh the rest, however many those are."""
    count, length = math.prod(site.shape) // max(site.length, 1), site.length
    if not count:
        return array(np.zeros(site.shape), dtype)
    rows = draw.ordinary((count, length), dtype, 0.25, 0.5).data * 2.0 ** -min(length.bit_length(), 10)
    rows[:, -1] += 0.25
    rows[np.arange(count), draw.indices(count, length).data] += 0.375
    return array(arranged(rows, site.shape, site.reduced), dtype, broadcastable=True)


@space(
    "aten._softmax_backward_data.out",
    "aten._log_softmax_backward_data",
    "aten._log_softmax_backward_data.out",
)
def softmax_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The outputs need not be those of a softmax. Logarithms near 0 let the sum show in each element."""
    spec = scan(line_contents.TERMS)
    site = pick_site(spec, dtype, pick, work=12)
    dim, is_log = pick_dims(spec, site, pick)["dim"], "log" in op.name
    grad = terms(draw, site.shape, dtype, site.length)
    output = draw.ordinary(site.shape, dtype, -4, 0) if is_log else _weights(site, dtype, draw)
    narrows = dtype == torch.float32 and pick.detail("half_to_float", (False, True))
    result = torch.float16 if narrows else dtype
    if not op.name.endswith(".out"):
        return pick.call(grad, output, dim, result)
    out = pick_contiguous(pick, "into", blank(site.shape, result))
    return pick.call(grad, output, dim, result, **{"out" if is_log else "grad_input": out})


@space("aten._cummax_helper", "aten._cummin_helper", values=NON_FINITE)
def running_extreme(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    spec = _public_spec(op, min_length=1, empty="refused")
    site = pick_site(spec, dtype, pick, work=12)
    x = pick_operand(spec, site, dtype, pick, draw)
    return pick.call(x, blank(x.shape, dtype), blank(x.shape, torch.int64), site.reduced[0])


def _along(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw, kind: str = "one") -> Call:
    x, dims = _pick_lines(_public_spec(op, dim_kinds=[kind]), dtype, pick, draw)
    return pick.call(replace(x, broadcastable=False) if "median" in op.name else x, **dims)


space("aten._logcumsumexp", "aten._aminmax.dim", "aten.median.dim", "aten.nanmedian.dim", values=NON_FINITE)(
    _along
)
space("aten._aminmax", values=NON_FINITE)(partial(_along, kind="whole"))


def _pick_wider(pick: Pick, dtype: torch.dtype) -> torch.dtype:
    wider = [x for x in float_casts(dtype) if torch.promote_types(dtype, x) == x != dtype]
    return pick.among("dtype", {"same": {"same": dtype}, "wider": {dtypes.name_of(x): x for x in wider}})


@space("aten.prod.dim_int", values=NON_FINITE)
def prod(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    spec = _public_spec(op, dim_kinds=["one"])
    casts = {dtypes.name_of(x): x for x in spec.casts(dtype) if x.itemsize > 2}
    classes: dict[str, Any] = {"none": {"none": None}, "given": casts}
    target = pick.among("dtype", classes)
    x, dims = _pick_lines(spec, dtype, pick, draw, target)
    return pick.call(x, **dims, dtype=target)


@space("aten.norm.ScalarOpt_dim", "aten.norm.ScalarOpt_dim_dtype", "aten.linalg__powsum", values=NON_FINITE)
def norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    is_sum = op.name.endswith("powsum")
    p = pick.among("p", _ORDERS if is_sum else _NORM_ORDERS)
    x, dims = _pick_lines(ReductionSpec(line_contents.SPREAD, is_composite=True), dtype, pick, draw)
    dim = dims.get("dim", None if is_sum else ())
    options = {} if op.name.endswith("_dim") else {"dtype": _pick_wider(pick, dtype)}
    if is_sum and options["dtype"] == dtype:
        options = {}
    # Some orders have no value for an empty line.
    return pick.call(
        x, p if x.size else 2, (dim,) if isinstance(dim, int) else dim, "keepdim" in dims, **options
    )
