"""The spaces of the dense products that only ATen has."""

from typing import Any

import torch

from torchstone.operators import Call, Dim, Draw, Operator, Pick, catalogue, dtypes, space, terms
from torchstone.operators.products.product_family import Product
from torchstone.operators.products.product_kernel_calls import LinearCombination, OutDtype, zeroed_out
from torchstone.operators.products.product_operands import (
    FEW,
    MOST_ROUNDED,
    addend,
    factors,
    pick_scalars,
    product_cost,
)


def _scalars(dtype: torch.dtype, pick: Pick, count: int) -> dict[str, Any]:
    family = catalogue()["addmm"].family
    assert isinstance(family, Product)
    return pick_scalars(family, dtype, pick, count)


def _cost(m: int, k: int, n: int, batch: int = 1) -> float:
    return batch * product_cost((m + n) * k, m * n, k)


@space(OutDtype, values=("nan", "inf"), corners=16)
def out_dtype(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Most sizes of rows and columns are left to `mm.dtype`, and to the large calls."""
    family = op.family
    assert isinstance(family, OutDtype)
    usual = FEW if family.is_batched or family.has_addend else None
    dims = [Dim("m", usual=usual), Dim("k"), Dim("n", usual=usual)]
    if family.is_batched:
        dims.append(Dim("batch", usual=FEW))
    m, k, n, *batch = pick.sizes(*dims, cost=_cost)
    result = pick.choice("out_dtype", {"float32": torch.float32, "same": dtype})
    shapes = (*batch, m, k), (*batch, k, n)
    a, b = factors(draw, dtype, k, shapes, positive=pick.detail("positive", (False, True)))
    if not family.has_addend:
        return pick.call(a, b, result)
    shape = pick.choice("addend", {"same": (*batch, m, n), "vector": (n,), "column": (m, 1)})
    held_as = pick.detail("addend-dtype", {"factors": dtype, "result": result})
    added = addend(draw, held_as if k <= MOST_ROUNDED else dtype, k, shape)
    return pick.call(added.like(added.data, held_as), a, b, result, **_scalars(dtype, pick, k))


@space("aten._addmm_activation")
def addmm_activation(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """CUDA fuses the activation only with a vector for a bias, a `beta` of 1, and no size of 1."""
    m, k, n = pick.sizes("m", Dim("k", 1), "n", cost=_cost)
    a, b = (terms(draw, shape, dtype, k) for shape in ((m, k), (k, n)))
    if k > 4:  # so that sums fall where the activations bend
        a = a.with_values(a.data / (4 if k <= MOST_ROUNDED else 16))
    addends: dict[str, Any] = {
        "vector": {"vector": (n,)},
        "other": {"same": (m, n), "column": (m, 1), "scalar": ()},
    }
    shape = pick.among("addend", addends)
    added = draw.ordinary(shape, dtype, -2, 2) if k <= MOST_ROUNDED else terms(draw, shape, dtype, k)
    return pick.call(added, a, b, **_scalars(dtype, pick, k), use_gelu=pick.flag("use_gelu"))


@space(LinearCombination)
def linear_combination(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """`matrix_exp` combines up to five matrices."""
    batch = pick.batch("batch", ranks=(2, 0, 1, 3))
    size, count, results = pick.sizes(
        batch.dim("size", least=1),
        Dim("terms", 1, FEW),
        Dim("results", 1, FEW),
        cost=lambda size, count, results: batch.numel(size) * (count + 3 * results),
    )
    x = terms(draw, (count, *batch.shape(size)), dtype, count)
    coefficients = terms(draw, (results, count), dtypes.real_of(dtype), count)
    return pick.call(x, coefficients, **zeroed_out(op, x, coefficients))


_MASKS = {"all": ["111"], "no-bias": ["110", "100", "010"], "bias": ["011", "001", "101"]}


@space("aten.linear_backward")
def linear_backward(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2, 4))

    def cost(rows: int, features: int, outputs: int) -> float:
        count = batch.numel(rows)
        return _cost(count, outputs, features) + _cost(outputs, count, features)

    rows, features, outputs = pick.sizes(batch.dim("rows"), Dim("features", 1), Dim("outputs", 1), cost=cost)
    shapes = (*batch.shape(rows), features), (*batch.shape(rows), outputs), (outputs, features)
    operands = factors(draw, dtype, max(batch.numel(rows), outputs), shapes)
    return pick.call(*operands, [digit == "1" for digit in pick.among("output_mask", _MASKS)])
