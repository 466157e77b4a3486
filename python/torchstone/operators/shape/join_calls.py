"""Operators that join several tensors into one."""

import torch

from torchstone.operators import Calls, Draw, Operator, Traits, describe, dtypes, extra_calls, layouts, sizes
from torchstone.operators.shape.movement_family import RANK_8, Kernel, Movement, View
from torchstone.operators.shape.templates import CallTemplate, OperandPool, TensorSpec, X, on, on_each


def _many(*shape: int, **kwargs: int) -> list[CallTemplate]:
    return [on([shape] * n, **kwargs).named(f"operands={n}") for n in sizes.LIST_LENGTHS]


def _pairs(*shapes: layouts.Shape) -> list[CallTemplate]:
    return [on([shape, shape]) for shape in shapes]


describe(Traits(keeps_format=True), "cat")
Kernel(
    usual=[
        on([X, (2, 4, 5, 7), (2, 2, 5, 7)], 1),
        on([(3, 37), (5, 37)]),
        on([(3, 5, 7), (3, 5, 16), (3, 5, 1)], dim=-1),
    ],
    edges=[
        *_pairs((0,), (1,), (0, 3), (3, 0)),
        *_many(2, 3, dim=1),
        on([X]),
        on([(0,), (2, 3), (0,), (2, 5)], 1),
        on([(2, 0), (2, 3), (2, 0), (2, 5), (2, 0)], 1),
        *(on([RANK_8, RANK_8], dim) for dim in (0, 4, 7)),
    ],
    along={
        "joined": lambda n: on([(3,), (n,), (2,)]),
        "inner": lambda n: on([(2, n), (2, 3)], 1),
        "outer": lambda n: on([(n, 1), (n, 1)], 1),
        "row": lambda n: on([(1, n), (1, n)]),
    },
    options=[
        *(on([X, X, X], dim) for dim in (0, 2, 3, -3)),
        on([(3, 4, 16), (3, 4, 32)], 2),
        on([(3, 4, 16), (3, 2, 16)], 1),
    ],
    invalid=[on([(2, 3), (3, 3)], 1), on([(2, 3), (3,)]), on([X, X], 4), on([(), ()])],
    rows=on([(7, 19), (7, 18)], 1),
).register("cat")

Kernel(
    usual=[on([X, (2, 3, 5, 7)], 2), on([(5, 7), (5, 7), (5, 7)]), on([(37,), (37,)], dim=-1)],
    edges=[*_pairs((), (0,), (1,), (3, 0), RANK_8[1:]), *_many(3, dim=1), on([X], 4)],
    along={"first": lambda n: on([(n,), (n,)]), "last": lambda n: on([(n,), (n,)], 1)},
    options=[on([X, X, X], dim) for dim in (1, 3, 4, -5)],
    invalid=[on([(2, 3), (2, 4)]), on([(3,), (1, 3)]), on([X, X], 5), on([(3,), (0,)])],
    rows=on([(7, 19), (7, 19)], 2),
).register("stack")

for _name, _other, _ranks in (
    ("hstack", (2, 4, 5, 7), [(), (37,)]),
    ("vstack", (3, 3, 5, 7), [(37,), (3, 37)]),
    ("dstack", (2, 3, 4, 7), [(5, 7), (5, 7, 3)]),
    ("column_stack", (2, 4, 5, 7), [(37,), (37, 3)]),
):
    Movement(
        usual=[on([X, _other]), on([*_ranks])],
        edges=[*_pairs((), (0,), (1,), (3, 0), RANK_8), on([(3,)] * 129).named("operands=129"), on([X])],
        along={"n": lambda n: on([(n,), (n,)])},
        invalid=[on([(2, 3, 4), (3, 4, 5)])],
        rows=None if _name == "vstack" else on([(7, 19), (7, 19)]),
    ).register(_name)

Movement(
    usual=[on([X, (2, 7, 3)], 1, 2), on([(37, 3), (5,), (8, 2)], 0, 4), on([(3, 19)], -1, 5)],
    edges=[on([(1,)], 0, 3), on([RANK_8], 4, 2), on([(3,)] * 129, 0, 2).named("many")],
    along={"n": lambda n: on([(n,), (5,)], 0, 3)},
    invalid=[on([(2, 3), (3, 3)], 1, 2), on([(2, 3)], 0, 0), on([(2, 3)], 2, 2)],
    rows=on([(7, 19), (7, 6, 3)], 1, 4),
).register("_chunk_cat")

Movement(
    usual=[on_each((3, 5), (7, 4), (6,)), on_each((), (5, 7))],
    edges=[on(()), on_each((0, 3), (2, 2)), on_each((2, 0), (0,)), on((5, 7))],
    along={"n": lambda n: on_each((2,), (n,))},
    invalid=[on_each((2, 3), (2, 3, 4))],
).register("block_diag")

_PROMOTING = ("cat", "stack", "hstack", "vstack", "dstack", "column_stack", "block_diag")


@extra_calls("arguments", *_PROMOTING)
def mixed_dtypes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    pool = OperandPool(dtype, draw)
    first = () if dtype in dtypes.COMMON else (torch.float32, torch.complex64)  # the order decides the data
    for other in dict.fromkeys((*first, *dtypes.COMMON)):
        if other != dtype and dtypes.can_promote(dtype, other):
            operands = (3, 19), TensorSpec(3, 19, dtype=other)
            template = on_each(*operands) if op.name == "block_diag" else on([*operands])
            yield pool.call(template.named(f"{other}"))


def _on_list(*shapes: layouts.Shape, indexing: str) -> CallTemplate:
    return on([*shapes], indexing=indexing)


#: The lengths of several vectors.
_GRIDS = ((3,), (0, 3), (1, 1), RANK_8, (2, 32769))
for _variant, _on in (("variadic_tensors", on_each), ("list_of_tensors", _on_list)):
    View(
        usual=[_on((3,), (5,), (7,), indexing="xy"), _on((5,), (37,), indexing="ij")],
        edges=[_on(*((n,) for n in lengths), indexing="xy") for lengths in _GRIDS],
        invalid=[_on((2, 2), (3,), indexing="ij"), _on((2,), (3,), indexing="ji")],
    ).register(f"meshgrid.{_variant}")

Movement(
    usual=[on_each((3,), (5,), (7,)), on_each((37,), (2,))],
    edges=[on_each(*map(TensorSpec, lengths)) for lengths in ((3,), (0, 3), (3, 0), (1, 1), RANK_8)],
    along={"n": lambda n: on_each((n,), (1,))},
    invalid=[on_each((2, 2), (3,))],
).register("cartesian_prod")

Movement(
    usual=[on((13,)), on((7,), 3), on((5,), r=3, with_replacement=True)],
    edges=[on((0,)), on((1,)), on((3,), 0), on((3,), 3), on((3,), 4), on((3,), 4, True), on((183,))],
    along={"n": lambda n: on((n,), 1)},
    invalid=[on((2, 2)), on((3,), -1)],
).register("combinations")
