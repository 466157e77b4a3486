"""Copies that reorder, repeat, mask or embed elements."""

from dataclasses import replace

import torch

from torchstone.operators import Call, Calls, Draw, Limitation, Operator, extra_calls, leave_out, sizes
from torchstone.operators.shape.movement_family import RANK_8, Kernel, Movement, each_shape
from torchstone.operators.shape.templates import OperandPool, X, on, on_pair

Kernel(
    usual=[on(X, (1, 3)), on((5, 37), (0,)), on((3, 5, 37), dims=(-1,))],
    edges=[*each_shape((-1,)), on(X, ()), *(on(RANK_8, dims) for dims in ((0, 3, 4, 7), (*range(8),)))],
    along={
        "flipped": lambda n: on((n,), (0,)),
        "inner": lambda n: on((2, n), (0,)),
        "outer": lambda n: on((n, 2), (1,)),
    },
    options=[
        *(on(X, dims) for dims in ((0,), (1,), (2,), (3, 2), (0, 1), (0, -2), (0, 1, 2, 3))),
        *(on((5, 37, channels), (2,)) for channels in (2, 3, 4)),
    ],
    invalid=[on(X, (1, -3)), on(X, (4,))],
    rows=on((7, 37), (0, 1)),
).register("flip")

for _name, _least_rank in {"flipud": 1, "fliplr": 2}.items():
    Movement(
        usual=[on(X), on((5, 37))],
        edges=each_shape(least_rank=_least_rank),
        along={"columns": lambda n: on((2, n)), "rows": lambda n: on((n, 2))},
        invalid=[on((3,) * (_least_rank - 1))],
        rows=on((7, 37)),
    ).register(_name)

Movement(
    usual=[on(X, 1, (1, 3)), on((5, 37)), on((3, 5, 7), k=2, dims=(-1, 0)), on((5, 7), -1)],
    edges=each_shape(least_rank=2),
    along={"n": lambda n: on((2, n))},
    options=[on(X, k, (3, 2)) for k in (-6, -3, 0, 3, 4, 5)],
    invalid=[on(X, 1, (1, -3)), on(X, 1, (0, 4)), on(X, 1, (0,)), on((3,))],
    rows=on((7, 5, 3), 1, (1, 2)),
).register("rot90")

Kernel(
    usual=[on(X, (2, -3), (1, 3)), on((5, 37), 11), on((3, 5, 7), shifts=2, dims=-2)],
    edges=[*each_shape(1), *each_shape(1, -1, least_rank=1)],
    along={
        "rolled": lambda n: on((n,), n // 3 + 1, 0),
        "inner": lambda n: on((2, n), 1, 0),
        "outer": lambda n: on((n, 2), 1, 1),
    },
    options=[
        *(on((3, 7), shift, 1) for shift in (0, 7, -7, 8, -8, 100, -100, 2**33 + 3, -(2**33) - 3)),
        on(X, (1, 2), (3, 3)),
        on(X, (1, 1, 2, 3), (0, 1, 2, 3)),
    ],
    invalid=[on(X, (1, 2), (0,)), on(X, (1, 2)), on(X, 1, 4)],
    rows=on((7, 37), (3, 5), (0, 1)),
).register("roll")

_REPEAT = Movement(
    usual=[on((2, 3, 2, 5), (2, 1, 3, 2)), on((5, 7), (3, 2, 1))],
    edges=[
        *(on((), dims) for dims in ((), (3,), (2, 0))),
        *(on((2, 3), dims) for dims in ((1, 1), (0, 2), RANK_8)),
        on((0, 3), (2, 2)),
        on(RANK_8, (1, 2, 2, 1, 1, 1, 1, 2)),
    ],
    along={
        "length": lambda n: on((n,), (2,)),
        "count": lambda n: on((2,), (n,)),
        "rows": lambda n: on((n, 1), (1, 2)),
    },
    invalid=[on((2, 3), (2, -1))],
    rows=on((7, 11), (1, 3)),
)
replace(_REPEAT, lengths=sizes.LENGTHS).register("repeat")
replace(_REPEAT, options=[on(X, (2,)), on(X, (3, 1)), on(X, ())]).register("tile")


@extra_calls("errors", "repeat")
def too_few_counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield OperandPool(dtype, draw).call(on(X, (2,)))


Kernel(
    usual=[on(X, 1), on((19, 13)), on((3, 9, 9), diagonal=-2)],
    edges=[*each_shape(least_rank=2), *(on((side, side)) for side in sizes.SIDES)],
    along={
        "columns": lambda n: on((2, n), n // 2),
        "rows": lambda n: on((n, 2), -(n // 2)),
        "batch": lambda n: on((n, 1, 2)),
    },
    options=[on((2, 5, 7), k) for k in (-(2**33), -6, -5, -4, -1, 2, 6, 7, 8, 2**33)],
    invalid=[on((3,)), on(())],
    rows=on((7, 5, 6), 1),
).register("tril", "triu")
_WRITES_PAST = "the CPU's kernel can write past the storage"
leave_out(Limitation("combinations", _WRITES_PAST, part="out= with several batch dimensions"), "tril", "triu")

Movement(
    usual=[on((7, 9), 1), on((13,)), on((11,), diagonal=-2), on((9, 7), -3)],
    edges=[on((0,)), on((0,), 2), on((0, 3)), on((1,)), *(on((n,) * r) for n in sizes.SIDES for r in (1, 2))],
    options=[on((5, 7), k) for k in (-6, -5, -4, 6, 7, 8)],
    invalid=[on(()), on((2, 2, 2))],
).register("diag")

Movement(
    usual=[on((2, 3, 2), 1), on((13,)), on((3, 5), offset=-2)],
    edges=[*each_shape()[:-1], *(on((side,)) for side in sizes.SIDES)],
).register("diagflat")

Movement(
    usual=[on((2, 3, 2, 5), 1, 3, 0), on((13,)), on((3, 7), offset=-2, dim1=-1, dim2=1)],
    edges=[*each_shape(least_rank=1), on((0,), 2), *(on((side,)) for side in sizes.SIDES)],
    along={"batch": lambda n: on((n, 1))},
    invalid=[on((2, 3), 0, 1, -2), on((2, 3), 0, 0, 3)],
    rows=on((7, 5), 1),
).register("diag_embed")

Movement(
    usual=[
        on_pair(X, (2, 3, 7), 2, 3),
        on_pair((5, 37), (5,), -1, -2),
        on_pair((5, 37), (37,), dim=0, index=1),
    ],
    edges=[on_pair((3,), (), 0, -3), on_pair((2, 0), (0,), 0, 1), on_pair(RANK_8, RANK_8[1:], 0, 2)],
    along={"first": lambda n: on_pair((2, n), (n,), 0, 1), "last": lambda n: on_pair((n, 2), (n,), 1, 0)},
    invalid=[on_pair((2, 3), (3,), 0, 2), on_pair((2, 3), (3,), 0, -3), on_pair((2, 3), (2,), 0, 0)],
    rows=on_pair((7, 3, 11), (7, 11), 1, 2),
).register("select_scatter")

Movement(
    usual=[
        on_pair(X, (2, 3, 5, 3), 3, 1, 6, 2),
        on_pair(X, (2, 3, 3, 7), dim=-2, start=-4, end=-1),
        on_pair((37, 3), (8, 3), step=5),
    ],
    edges=[on_pair((0,), (0,)), on_pair((3,), (3,)), on_pair(RANK_8, (*RANK_8[:-1], 2), 7, 1)],
    along={
        "dense": lambda n: on_pair((n + 3,), (n,), 0, 2, -1),
        "step": lambda n: on_pair((2 * n,), (n,), 0, 1, None, 2),
    },
    options=[
        on_pair((5, 7), (5, length), 1, *span)
        for length, span in ((0, (4, 2)), (0, (7, 9)), (7, (-9, 9)), (2, (2, 2**63 - 1, 3)))
    ],
    invalid=[on_pair((5,), (3,), 0, 0, 2), on_pair((5,), (5,), 0, 0, 5, 0), on_pair((5,), (5,), 1)],
    rows=on_pair((7, 37), (7, 11), 1, 2, 33, 3),
).register("slice_scatter")

Movement(
    usual=[on_pair(X, (2, 5, 2), 1, 3, 1), on_pair((7, 9), (7,)), on_pair((5, 7, 3), (3, 3), offset=-2)],
    edges=[
        on_pair((0, 3), (0,)),
        on_pair((3, 4), (0,), 4),
        *(on_pair((side, side), (side,)) for side in sizes.SIDES),
    ],
    along={"batch": lambda n: on_pair((1, 2, n), (n, 1), 1)},
    invalid=[on_pair((3, 3), (2,)), on_pair((3, 3), (3,), 0, 1, 1)],
    rows=on_pair((7, 5, 6), (7, 5), 1, 1, 2),
).register("diagonal_scatter")

Movement(
    usual=[on((2, 12, 3, 5), 2), on((18, 2, 5), upscale_factor=3)],
    edges=[on(shape, 2) for shape in ((0, 4, 2, 3), (4, 1, 1), (2, 3, 1, 2, 8, 2, 3), (2, 132, 2, 3))],
    along={"width": lambda n: on((1, 4, 1, -(-n // 4)), 2)},
    options=[on((2, 2 * factor**2, 2, 3), factor) for factor in (1, 3, 4, 5)],
    invalid=[on((1, 6, 2, 2), 2), on((4, 4), 2), on((1, 4, 2, 2), 0)],
    rows=on((3, 8, 3, 5), 2),
).register("nn.functional.pixel_shuffle")

Movement(
    usual=[on((2, 3, 6, 10), 2), on((2, 6, 15), downscale_factor=3)],
    edges=[on(shape, 2) for shape in ((0, 1, 2, 4), (1, 2, 2), (2, 3, 1, 2, 2, 4, 6), (2, 33, 4, 6))],
    along={"width": lambda n: on((1, 1, 2, 2 * -(-n // 4)), 2)},
    options=[on((2, 2, 2 * factor, 3 * factor), factor) for factor in (1, 3, 4, 5)],
    invalid=[on((1, 1, 3, 4), 2), on((1, 1, 4, 3), 2), on((4, 4), 2), on((1, 1, 2, 2), 0)],
    rows=on((3, 2, 6, 10), 2),
).register("nn.functional.pixel_unshuffle")

Movement(
    usual=[on((2, 6, 5, 7), 2), on((3, 12, 7), groups=3)],
    edges=[on(shape, 2) for shape in ((0, 4, 2, 3), (1, 4, 1, 1), (2, 6, 2, 3, 2))],
    along={"width": lambda n: on((1, 4, -(-n // 2)), 2), "channels": lambda n: on((1, 2 * n, 1, 1), 2)},
    options=[on((2, 36, 2, 3), groups) for groups in (1, 4, 9, 18, 36)],
    invalid=[on((1, 5, 2, 2), 2), on((4, 4), 2), on((1, 4, 2, 2), 0)],
    rows=on((3, 6, 3, 5), 3),
).register("nn.functional.channel_shuffle")

Movement(
    usual=[on(X, (3, 1, 7)), on((5, 37), (5, 1)), on((5, 37), ())],
    edges=[*each_shape(()), on((3, 0), (3, 1)), on((1, 3), (3,)), on(X, X.shape)],
    invalid=[on((2, 3), (2,)), on((3,), (1, 3))],
).register("sum_to_size")


@extra_calls("sizes", "sum_to_size")
def exact_sums(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for length in sizes.COMPOSITE:
        yield Call(f"inner={length}", draw.integers((1, length), dtype, -2, 3), (1, 1))
        yield Call(f"outer={length}", draw.integers((length, 2), dtype, -2, 3), (2,))
