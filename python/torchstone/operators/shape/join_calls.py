"""Operators that join several tensors into one, or split one into several."""

from collections.abc import Callable

import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    layouts,
    old_describe,
)
from torchstone.operators.shape.movement_family import KERNEL, RANK_8, Movement, each_shape
from torchstone.operators.shape.templates import Args, Stock, T

X = T(2, 3, 5, 7)
#: Kernels take their operands in batches, whose size a device's argument buffer limits.
_COUNTS = (9, 33, 65, 129, 257)


def _many(*shape: int, **kwargs: int) -> list[Args]:
    return [Args([T(*shape) for _ in range(n)], **kwargs).named(f"operands={n}") for n in _COUNTS]


def _pairs(*shapes: layouts.Shape) -> list[Args]:
    return [Args([T(*shape), T(*shape)]) for shape in shapes]


old_describe("split_with_sizes_copy", "unbind_copy", list_out=True)
old_describe("cat", keeps_format=True)
Movement(
    typical=[
        Args([X, T(2, 4, 5, 7), T(2, 2, 5, 7)], 1),
        Args([T(3, 37), T(5, 37)]),
        Args([T(3, 5, 7), T(3, 5, 16), T(3, 5, 1)], dim=-1),
    ],
    edges=[
        *_pairs((0,), (1,), (0, 3), (3, 0)),
        *_many(2, 3, dim=1),
        Args([X]),
        Args([T(0), T(2, 3), T(0), T(2, 5)], 1),
        Args([T(2, 0), T(2, 3), T(2, 0), T(2, 5), T(2, 0)], 1),
        *(Args([T(*RANK_8), T(*RANK_8)], dim) for dim in (0, 4, 7)),
    ],
    along={
        "joined": lambda n: Args([T(3), T(n), T(2)]),
        "inner": lambda n: Args([T(2, n), T(2, 3)], 1),
        "outer": lambda n: Args([T(n, 1), T(n, 1)], 1),
        "row": lambda n: Args([T(1, n), T(1, n)]),
    },
    arguments=[
        *(Args([X, X, X], dim) for dim in (0, 2, 3, -3)),
        *(Args([T(3, 4, 16), T(3, 4, 32)], 2), Args([T(3, 4, 16), T(3, 2, 16)], 1)),
    ],
    errors=[Args([T(2, 3), T(3, 3)], 1), Args([T(2, 3), T(3)]), Args([X, X], 4), Args([T(), T()])],
    rows=Args([T(7, 19), T(7, 18)], 1),
).register("cat", lengths=KERNEL)

Movement(
    typical=[Args([X, T(2, 3, 5, 7)], 2), Args([T(5, 7), T(5, 7), T(5, 7)]), Args([T(37), T(37)], dim=-1)],
    edges=[*_pairs((), (0,), (1,), (3, 0), RANK_8[1:]), *_many(3, dim=1), Args([X], 4)],
    along={"first": lambda n: Args([T(n), T(n)]), "last": lambda n: Args([T(n), T(n)], 1)},
    arguments=[Args([X, X, X], dim) for dim in (1, 3, 4, -5)],
    errors=[Args([T(2, 3), T(2, 4)]), Args([T(3), T(1, 3)]), Args([X, X], 5), Args([T(3), T(0)])],
    rows=Args([T(7, 19), T(7, 19)], 2),
).register("stack", lengths=KERNEL)

for _name, _other, _ranks in (
    ("hstack", T(2, 4, 5, 7), [T(), T(37)]),
    ("vstack", T(3, 3, 5, 7), [T(37), T(3, 37)]),
    ("dstack", T(2, 3, 4, 7), [T(5, 7), T(5, 7, 3)]),
    ("column_stack", T(2, 4, 5, 7), [T(37), T(37, 3)]),
):
    Movement(
        typical=[Args([X, _other]), Args(_ranks)],
        edges=[*_pairs((), (0,), (1,), (3, 0), RANK_8), *_many(3)[-2:-1], Args([X])],
        along={"n": lambda n: Args([T(n), T(n)])},
        errors=[Args([T(2, 3, 4), T(3, 4, 5)])],
        rows=None if _name == "vstack" else Args([T(7, 19), T(7, 19)]),
    ).register(_name)

Movement(
    typical=[Args([X, T(2, 7, 3)], 1, 2), Args([T(37, 3), T(5), T(8, 2)], 0, 4), Args([T(3, 19)], -1, 5)],
    edges=[
        Args([T(1)], 0, 3),
        Args([T(*RANK_8)], 4, 2),
        Args([T(3) for _ in range(129)], 0, 2).named("many"),
    ],
    along={"n": lambda n: Args([T(n), T(5)], 0, 3)},
    errors=[Args([T(2, 3), T(3, 3)], 1, 2), Args([T(2, 3)], 0, 0), Args([T(2, 3)], 2, 2)],
    rows=Args([T(7, 19), T(7, 6, 3)], 1, 4),
).register("_chunk_cat")

Movement(
    typical=[Args(T(3, 5), T(7, 4), T(6)), Args(T(), T(5, 7))],
    edges=[Args(T()), Args(T(0, 3), T(2, 2)), Args(T(2, 0), T(0)), Args(T(5, 7))],
    along={"n": lambda n: Args(T(2), T(n))},
    errors=[Args(T(2, 3), T(2, 3, 4))],
).register("block_diag")


@calls("arguments", "cat", "stack", "hstack", "vstack", "dstack", "column_stack", "block_diag")
def mixed_dtypes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    stock = Stock(dtype, draw)
    for other in dtypes.COMMON if dtype in dtypes.COMMON else (torch.float32, torch.complex64):
        if other != dtype and dtypes.can_promote(dtype, other):
            operands = [T(3, 19), T(3, 19, dtype=other)]
            yield stock.call(
                (Args(*operands) if op.name == "block_diag" else Args(operands)).named(f"{other}")
            )


_MESHGRIDS: dict[str, Callable[..., Args]] = {
    "variadic_tensors": Args,
    "list_of_tensors": lambda *tensors, indexing: Args(list(tensors), indexing=indexing),
}
for _variant, _arrange in _MESHGRIDS.items():
    Movement(
        typical=[_arrange(T(3), T(5), T(7), indexing="xy"), _arrange(T(5), T(37), indexing="ij")],
        edges=[
            _arrange(*map(T, lengths), indexing="xy")
            for lengths in ((3,), (0, 3), (1, 1), RANK_8, (2, 32769))
        ],
        errors=[_arrange(T(2, 2), T(3), indexing="ij"), _arrange(T(2), T(3), indexing="ji")],
    ).register_view(f"meshgrid.{_variant}")

Movement(
    typical=[Args(T(3), T(5), T(7)), Args(T(37), T(2))],
    edges=[Args(*map(T, lengths)) for lengths in ((3,), (0, 3), (3, 0), (1, 1), RANK_8)],
    along={"n": lambda n: Args(T(n), T(1))},
    errors=[Args(T(2, 2), T(3))],
).register("cartesian_prod")

Movement(
    typical=[Args(T(13)), Args(T(7), 3), Args(T(5), r=3, with_replacement=True)],
    edges=[
        Args(T(0)),
        Args(T(1)),
        Args(T(3), 0),
        Args(T(3), 3),
        Args(T(3), 4),
        Args(T(3), 4, True),
        Args(T(183)),
    ],
    along={"n": lambda n: Args(T(n), 1)},
    errors=[Args(T(2, 2)), Args(T(3), -1)],
).register("combinations")

Movement(
    typical=[Args(X, 2, 2), Args(T(37, 3), 10), Args(T(5, 12), 4, -1)],
    edges=[*each_shape(2, -1, least_rank=1), Args(T(0), 0), Args(T(5), 9), Args(T(65), 1)],
    along={"n": lambda n: Args(T(n + 1), n)},
    errors=[Args(X, 0), Args(X, -1), Args(X, 2, 4), Args(T(), 1)],
    rows=Args(T(7, 37), 16, 1),
).register_view("split", "unsafe_split")

_SIZED = Movement(
    typical=[Args(X, [1, 4, 2], 3), Args(T(37, 3), [17, 20]), Args(X, [3, 2], dim=-2)],
    edges=[
        Args(T(0), [0, 0]),
        Args(T(5), [5]),
        Args(T(3, 5), [0, 2, 0, 3, 0], 1),
        Args(T(*RANK_8), [1, 2], 4),
        Args(T(2, 130), [2] * 65, 1).named("many"),
    ],
    along={"first": lambda n: Args(T(n + 3), [3, n]), "last": lambda n: Args(T(n, 2), [1, 1], 1)},
    errors=[Args(T(5), [2, 2]), Args(T(5), [2, 4]), Args(T(5), [6, -1]), Args(T(), [1])],
    rows=Args(T(7, 37), [16, 21], 1),
)
_SIZED.register_view("split_with_sizes", copies=["split_with_sizes_copy"])
calls("arguments", "split")(lambda op, dtype, draw: Stock(dtype, draw).calls(_SIZED.typical))

Movement(
    typical=[Args(X, 2, 2), Args(T(37, 3), 4), Args(T(5, 12), 5, dim=-1)],
    edges=[*each_shape(2, -1, least_rank=1), Args(T(5), 9), Args(T(5), 1)],
    along={"n": lambda n: Args(T(n), 3)},
    errors=[Args(X, 0), Args(X, 2, 4), Args(T(), 1)],
    rows=Args(T(7, 37), 3, 1),
).register_view("chunk", "unsafe_chunk")


def _cuts_on_host(call: Call) -> Call:
    return call.mapped("", lambda x: x.on_host() if isinstance(x, Array) and x is not call.args[0] else x)


old_describe("tensor_split", adapt_sample=_cuts_on_host)
Movement(
    typical=[Args(X, 3, 3), Args(T(37, 3), (5, 20)), Args(X, [-4, 3], dim=-2)],
    edges=[*each_shape(2, -1, least_rank=1), Args(T(3), 5)],
    along={"n": lambda n: Args(T(n), 3)},
    arguments=[
        *(Args(T(3, 7), cuts, 1) for cuts in ((5, 2), (0, 7, 9), (3, 3), ())),
        *(Args(T(3, 7), array(cuts, torch.int64).on_host(), 1) for cuts in (3, [2, 6])),
    ],
    errors=[Args(X, 0), Args(X, 2, 4), Args(T(), 1)],
    rows=Args(T(7, 37), 3, 1),
).register_view("tensor_split")

for _name, _least_rank in {"hsplit": 1, "vsplit": 2, "dsplit": 3}.items():
    Movement(
        typical=[Args(T(6, 9, 3, 2), 3), Args(T(5, 6, 7), [1, 4])],
        edges=[*each_shape([1], least_rank=_least_rank), Args(T(2, 2, 8193), 1)],
        errors=[Args(T(5, 5, 5), 2), Args(T(4, 4, 4), 0), Args(T(*[2] * (_least_rank - 1)), 1)],
        rows=None if _name == "vsplit" else Args(T(7, 4, 6), 2),
    ).register_view(_name)

Movement(
    typical=[Args(X, 1), Args(T(3, 37)), Args(T(5, 7, 2), dim=-1)],
    edges=[Args(T(3)), Args(T(1, 1)), Args(T(3, 0)), Args(T(*RANK_8), 4), Args(T(2, 65), 1)],
    along={"first": lambda n: Args(T(2, n)), "last": lambda n: Args(T(n, 2), 1)},
    errors=[Args(X, 4), Args(T())],
    rows=Args(T(7, 3, 11), 1),
).register_view("unbind", copies=["unbind_copy"])
