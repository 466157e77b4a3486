"""The spaces of products that PyTorch composes of matrix products, or of `mul` and `sum`."""

import itertools
import math
from typing import Any

import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, result_type, space, terms
from torchstone.operators.products.product_family import Product
from torchstone.operators.products.product_operands import FEW, addend, factors, pick_scalars, product_cost


def _promoted(pick: Pick, draw: Draw, dtype: torch.dtype, *shapes: Shape) -> list[Array]:
    """The last may have another dtype."""
    others = [x for x in (torch.int16, torch.float32, torch.float64, torch.complex64) if x != dtype]
    other = pick.among("with", {"same": [dtype], "other": others})
    return [*(terms(draw, shape, dtype, 1) for shape in shapes[:-1]), terms(draw, shapes[-1], other, 1)]


@space("outer", "addr")
def outer(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    m, n = pick.sizes(Dim("m", usual=FEW) if op.name == "addr" else "m", "n")
    if op.name == "outer":
        return pick.call(*_promoted(pick, draw, dtype, (m,), (n,)))
    assert isinstance(op.family, Product)
    operands = _promoted(pick, draw, dtype, pick.broadcast("addend", (m, n)), (m,), (n,))
    return pick.call(*operands, **pick_scalars(op.family, result_type(*operands), pick, 1))


@space("kron")
def kron(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    left, right = (pick.batch(name, ranks=(2, 0, 1, 3)) for name in ("left", "right"))
    m, n = pick.sizes(left.dim("m"), right.dim("n"), cost=lambda m, n: left.numel(m) * right.numel(n))
    return pick.call(*_promoted(pick, draw, dtype, left.shape(m), right.shape(n)))


@space("inner")
def inner(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    left, right = (pick.batch(name, ranks=(1, 0, 2)) for name in ("left", "right"))

    def cost(m: int, n: int, k: int) -> float:
        return product_cost((left.numel(m) + right.numel(n)) * k, left.numel(m) * right.numel(n), k)

    m, n, k = pick.sizes(left.dim("m", usual=FEW), right.dim("n", usual=FEW), "k", cost=cost)
    shapes = [(*left.shape(m), k), (*right.shape(n), k)]
    positions: dict[str, list[int | None]] = {"none": [None], "one": [0, 1]}
    if (scalar := pick.among("scalar", positions)) is not None:
        shapes[scalar] = ()
    return pick.call(*factors(draw, dtype, k, shapes))


def _pick_dim(pick: Pick, rank: int) -> int | None:
    """The place of a dimension among `rank` others. None is the last, by default."""
    return pick.among("dim", {"last": [None, rank, -1], "other": [*range(rank), *range(-rank - 1, -1)]})


def _inserted(shape: Shape, dim: int | None, size: int) -> Shape:
    place = len(shape) if dim is None else dim % (len(shape) + 1)
    return (*shape[:place], size, *shape[place:])


@space("linalg.vecdot")
def vecdot(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2, 3))
    rows, k = pick.sizes(batch.dim("rows"), "k", cost=lambda rows, k: 2 * batch.numel(rows) * k)
    dim = _pick_dim(pick, len(batch.frame))
    shape = _inserted(batch.shape(rows), dim, k)
    shapes = [shape, pick.broadcast("other", shape, scalar=False)]
    operands = factors(draw, dtype, k, shapes[:: pick.detail("order", (1, -1))])
    return pick.call(*operands, **({} if dim is None else {"dim": dim}))


@space("cross", "linalg.cross")
def cross(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2, 3))
    (rows,) = pick.sizes(batch.dim("rows"), cost=lambda rows: 6 * batch.numel(rows))
    dim, full = _pick_dim(pick, len(batch.frame)), batch.shape(rows)
    other = pick.broadcast("other", full)
    shapes = [_inserted(x, dim, 3) for x in (full, (1,) * (len(full) - len(other)) + other)]
    if dim is None and op.name == "cross" and 3 in full:  # it would take the first dimension of size 3
        dim = -1
    operands = factors(draw, dtype, 2, shapes[:: pick.detail("order", (1, -1))])
    return pick.call(*operands, **({} if dim is None else {"dim": dim}))


@space("tensordot")
def tensordot(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    summed = pick.batch("summed", ranks=(1, 0, 2))
    left, right = (pick.batch(name, ranks=(1, 0, 2)) for name in ("left", "right"))

    def cost(m: int, k: int, n: int) -> float:
        m, k, n = left.numel(m), summed.numel(k), right.numel(n)
        return product_cost((m + n) * k, m * n, k)

    dims: Any = left.dim("m", usual=FEW), summed.dim("k"), right.dim("n", usual=FEW)
    m, k, n = pick.sizes(*dims, cost=cost)
    shapes, count = [left.shape(m) + summed.shape(k), summed.shape(k) + right.shape(n)], len(summed.frame)
    dims = count
    if pick.flag("lists") and count:
        orders = [draw.permutation(len(shape)).data.tolist() for shape in shapes]
        shapes = [tuple(shape[x] for x in order) for shape, order in zip(shapes, orders, strict=True)]
        first = [orders[0].index(len(left.frame) + x) for x in range(count)]
        dims = first, [orders[1].index(x) - len(orders[1]) for x in range(count)]
    return pick.call(*factors(draw, dtype, summed.numel(k), shapes), dims=dims)


@space("linalg.multi_dot")
def multi_dot(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The sizes decide the bracketing, by one rule for three matrices and by a search for more."""
    count = pick.among("count", {"2": [2], "3": [3], "more": [4, 5]})
    ends = pick.choice("vectors", ("none", "first", "last", "both"))
    first = Dim("m", 1, 1) if ends in ("first", "both") else Dim("m", most=255, usual=FEW)
    last = Dim("n", 1, 1) if ends in ("last", "both") else Dim("n", most=255, usual=FEW)
    m, k, n = pick.sizes(
        first,
        Dim("k", most=15),
        last,
        cost=lambda m, k, n: (m + n) * (k + 4) + 3 * m * n,
    )
    inner = [k, 3, 2, 4][: count - 1][:: pick.detail("order", (1, -1))]
    shapes: list[Shape] = list(itertools.pairwise([m, *inner, n]))
    if ends in ("first", "both"):
        shapes[0] = shapes[0][1:]
    if ends in ("last", "both"):
        shapes[-1] = shapes[-1][:1]
    return pick.call(factors(draw, dtype, math.prod(inner), shapes))


@space("nn.functional.bilinear")
def bilinear(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2))

    def cost(rows: int, first: int, second: int, outputs: int) -> float:
        return outputs * (60 + first * second + batch.numel(rows) * (first + second))

    dims = Dim("first", most=65), Dim("second", most=65, usual=FEW), Dim("outputs", most=65, usual=FEW)
    rows, first, second, outputs = pick.sizes(batch.dim("rows", usual=FEW), *dims, cost=cost)
    shapes = (*batch.shape(rows), first), (*batch.shape(rows), second), (outputs, first, second)
    bias = addend(draw, dtype, 1, (outputs,)) if pick.flag("bias") else None
    return pick.call(*factors(draw, dtype, first * second, shapes), bias)


#: `m`, `k` and `n` take any size. The operands' dimensions follow a colon, unless the equation has them.
_EQUATIONS = {
    "matrices": ("mk,kn->mn", "mk,nk->nm", "km,kn", "amk,kn->amn", "amk,ckn->acmn", "...k,nk->...n:amk,nk"),
    "heads": ("acmk,acnk->acmn", "amck,anck->acmn", "acmk,akcn->amcn", "amck,ckn->amn", "amk,akn->amn"),
    "broadcast": (
        "...mk,...kn->...mn:a1mk,ckn",
        "amk,akn->amn:1mk,akn",
        "mk,mkn->mn",
        "mk,n->mkn",
        "mkn,k->nmk",
    ),
    "three": ("mk,kc,cn->mn", "mk,ckn,mc->mn", "mk,k,kn->nm"),
    "diagonals": ("aamk,kn->amn", "mkn->nmk", "mkn->nm", "mkaan->nkm", "kmnaa->amnk"),
}
_FIXED = {"a": 2, "c": 3, "1": 1}


@space("einsum")
def einsum(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    named = {
        kind: {x.replace("->", "-").replace(":", "-of-"): x for x in xs} for kind, xs in _EQUATIONS.items()
    }
    kind = pick.choice("kind", list(named))
    equation, _, given = pick.detail("equation", named[kind]).partition(":")

    def cost(m: int, k: int, n: int) -> float:
        return product_cost((m + n) * k, m * n, 4 * k) * 3 if kind in ("matrices", "heads") else 3 * m * k * n

    sizes = _FIXED | dict(
        zip("mkn", pick.sizes(Dim("m", usual=FEW), "k", Dim("n", usual=FEW), cost=cost), strict=True)
    )
    shapes = [tuple(sizes[x] for x in word) for word in (given or equation.partition("->")[0]).split(",")]
    return pick.call(factors(draw, dtype, sizes["k"], shapes), equation)
