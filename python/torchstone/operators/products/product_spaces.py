"""The spaces of matrix products: those that backends write kernels for, and `linear` and `matmul`."""

import math
from collections.abc import Callable

import torch

from torchstone.operators import Call, Dim, Draw, Kind, Operator, Pick, Shape, space
from torchstone.operators.products.product_family import Product
from torchstone.operators.products.product_operands import FEW, addend, factors, pick_scalars, product_cost

_VALUES = ("nan", "inf")
#: PyTorch launches a kernel for each matrix, which takes as long as so many elements.
_LAUNCH = 200


def _free(op: Operator, name: str) -> Dim:
    """Rows or columns. Most of their sizes are left to the products that others come down to."""
    assert isinstance(op.family, Product)
    return Dim(name) if op.family.kernel or "k" not in op.family.dims else Dim(name, usual=FEW)


@space(Product)
def of_fixed_ranks(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """The family's plain call, at any sizes and with any addend."""
    family = op.family
    assert isinstance(family, Product)
    words, letters = [family.words[n] for n in family.factors(family.words)], family.dims
    summed = [x for x in letters if x in ("k", family.looped)]
    kept = [x for x in letters if x not in summed]

    def shape(word: str | list[str], sizes: dict[str, int]) -> Shape:
        return tuple([sizes.get(letter, 1) for letter in word])

    def cost(*lengths: int) -> float:
        sizes = dict(zip(letters, lengths, strict=True))
        read, written = sum(math.prod(shape(x, sizes)) for x in words), math.prod(shape(kept, sizes))
        launches = sizes[family.looped] * (_LAUNCH + written) if family.looped else 0
        return product_cost(read, written, math.prod(shape(summed, sizes))) + launches

    batch = Dim("batch", most=257, usual=FEW) if family.looped else Dim("batch", usual=FEW)
    dims = [batch if x == "b" else _free(op, x) if x != "k" else x for x in letters]
    sizes = dict(zip(letters, pick.sizes(*dims, cost=cost), strict=True))
    count, positive = math.prod(shape(summed, sizes)), family.kernel and pick.flag("positive")
    operands = factors(draw, dtype, count, [shape(x, sizes) for x in words], positive=positive)
    if family.addend is None:
        return pick.call(*operands)
    added = addend(draw, dtype, count, pick.broadcast("addend", shape(kept, sizes)))
    scalars = pick_scalars(family, dtype, pick, count) if family.takes_alpha_beta else {}
    return pick.call(added, *operands, **scalars)


for _name, _corners in {"mm": 40, "bmm": 40, "mv": 24, "addmm": 48, "baddbmm": 26}.items():
    space(_name, values=_VALUES, corners=_corners)(of_fixed_ranks)
space("addmm.decomposed")(of_fixed_ranks)


@space("nn.functional.linear", values=_VALUES, corners=144)
def linear(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2, 3))

    def cost(rows: int, features: int, outputs: int) -> float:
        return product_cost((batch.numel(rows) + outputs) * features, batch.numel(rows) * outputs, features)

    rows, features, outputs = pick.sizes(batch.dim("rows"), "features", "outputs", cost=cost)
    biases: dict[str, dict[str, Shape | None]] = {"none": {"False": None}, "vector": {"True": (outputs,)}}
    if pick.kind is not Kind.LARGE:  # those calls are few, and go to what models pass
        biases["broadcast"] = {"0-dim": (), "single": (1,)}
    bias = pick.among("bias", biases)
    shapes = (*batch.shape(rows), features), (outputs, features)
    x, weight = factors(draw, dtype, features, shapes, positive=pick.flag("positive"))
    return pick.call(x, weight, None if bias is None else addend(draw, dtype, features, bias))


#: What an operand keeps of the batch. None makes it a vector.
_PARTS: dict[str, Callable[[Shape], Shape | None]] = {
    "batch": lambda shape: shape,
    "matrix": lambda shape: (),
    "vector": lambda shape: None,
    "first1": lambda shape: (1, *shape[1:]),
    "last1": lambda shape: (*shape[:-1], 1),
    "ones": lambda shape: (1,) * len(shape),
    "fewer": lambda shape: shape[1:] or (1,),
}
_BROADCAST = [f"{x}-batch" for x in ("first1", "last1", "ones", "fewer")]
_BROADCAST += [*(f"batch-{x}" for x in ("first1", "last1", "ones", "fewer")), "last1-first1"]
#: Each is another path: `bmm`, with or without copies, or `mm` or `mv` of a batch that is folded into rows.
_BATCHED = {
    "batches": ["batch-batch"],
    "broadcast": _BROADCAST,
    **{name: [name] for name in ("batch-matrix", "matrix-batch", "batch-vector", "vector-batch")},
}
_UNBATCHED = {name: [name] for name in ("batch-batch", "batch-vector", "vector-batch", "vector-vector")}


@space("matmul", "__rmatmul__", values=_VALUES, corners=72)
def matmul(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    batch = pick.batch("batch", ranks=(1, 0, 2, 3))
    left, right = pick.among("operands", _BATCHED if batch.frame else _UNBATCHED).split("-")

    def cost(size: int, m: int, k: int, n: int) -> float:
        count = batch.numel(size)
        read = sum(
            k * x * (1 if part in ("matrix", "vector") else count) for part, x in ((left, m), (right, n))
        )
        return product_cost(read, count * m * n, k)

    rows, columns = (
        Dim(x, 1, 1) if part == "vector" else _free(op, x) for part, x in ((left, "m"), (right, "n"))
    )
    size, m, k, n = pick.sizes(batch.dim("size", usual=FEW), rows, "k", columns, cost=cost)
    first, second = (_PARTS[part](batch.shape(size)) for part in (left, right))
    shapes = (k,) if first is None else (*first, m, k), (k,) if second is None else (*second, k, n)
    a, b = factors(draw, dtype, k, shapes, positive=pick.detail("positive", (False, True)))
    return pick.call(a, b) if op.name == "matmul" else pick.call(b, a)
