"""Copies that reorder, repeat, mask or embed elements."""

import torch

from torchstone.operators import Call, Calls, Draw, Operator, calls
from torchstone.operators.shape.movement_family import (
    COMPOSITE,
    KERNEL,
    RANK_8,
    Movement,
    each_shape,
    sketched,
)
from torchstone.operators.shape.templates import Args, T

X = T(2, 3, 5, 7)
#: Sides of square matrices, around the tiles of a kernel that works in two dimensions.
_SIDES = (2, 15, 16, 17, 32, 33, 65, 257)

Movement(
    typical=[Args(X, (1, 3)), Args(T(5, 37), (0,)), Args(T(3, 5, 37), dims=(-1,))],
    edges=[
        *each_shape((-1,)),
        Args(X, ()),
        *(Args(T(*RANK_8), dims) for dims in ((0, 3, 4, 7), (*range(8),))),
    ],
    along={
        "flipped": lambda n: Args(T(n), (0,)),
        "inner": lambda n: Args(T(2, n), (0,)),
        "outer": lambda n: Args(T(n, 2), (1,)),
    },
    arguments=[
        *(Args(X, dims) for dims in ((0,), (1,), (2,), (3, 2), (0, 1), (0, -2), (0, 1, 2, 3))),
        *(Args(T(5, 37, channels), (2,)) for channels in (2, 3, 4)),
    ],
    errors=[Args(X, (1, -3)), Args(X, (4,))],
    rows=Args(T(7, 37), (0, 1)),
).register("flip", lengths=KERNEL)

for _name, _least_rank in {"flipud": 1, "fliplr": 2}.items():
    Movement(
        typical=[Args(X), Args(T(5, 37))],
        edges=each_shape(least_rank=_least_rank),
        along={"columns": lambda n: Args(T(2, n)), "rows": lambda n: Args(T(n, 2))},
        rows=Args(T(7, 37)),
    ).register(_name)

Movement(
    typical=[Args(X, 1, (1, 3)), Args(T(5, 37)), Args(T(3, 5, 7), k=2, dims=(-1, 0)), Args(T(5, 7), -1)],
    edges=each_shape(least_rank=2),
    along={"n": lambda n: Args(T(2, n))},
    arguments=[Args(X, k, (3, 2)) for k in (-6, -3, 0, 3, 4, 5)],
    errors=[Args(X, 1, (1, -3)), Args(X, 1, (0, 4)), Args(X, 1, (0,)), Args(T(3))],
    rows=Args(T(7, 5, 3), 1, (1, 2)),
).register("rot90")

Movement(
    typical=[Args(X, (2, -3), (1, 3)), Args(T(5, 37), 11), Args(T(3, 5, 7), shifts=2, dims=-2)],
    edges=[*each_shape(1), *each_shape(1, -1, least_rank=1)],
    along={
        "rolled": lambda n: Args(T(n), n // 3 + 1, 0),
        "inner": lambda n: Args(T(2, n), 1, 0),
        "outer": lambda n: Args(T(n, 2), 1, 1),
    },
    arguments=[
        *(Args(T(3, 7), shift, 1) for shift in (0, 7, -7, 8, -8, 100, -100, 2**33 + 3, -(2**33) - 3)),
        Args(X, (1, 2), (3, 3)),
        Args(X, (1, 1, 2, 3), (0, 1, 2, 3)),
    ],
    errors=[Args(X, (1, 2), (0,)), Args(X, (1, 2)), Args(X, 1, 4)],
    rows=Args(T(7, 37), (3, 5), (0, 1)),
).register("roll", lengths=KERNEL)

_REPEAT = Movement(
    typical=[Args(T(2, 3, 2, 5), (2, 1, 3, 2)), Args(T(5, 7), (3, 2, 1))],
    edges=[
        *(Args(T(), dims) for dims in ((), (3,), (2, 0))),
        *(Args(T(2, 3), dims) for dims in ((1, 1), (0, 2), RANK_8)),
        Args(T(0, 3), (2, 2)),
        Args(T(*RANK_8), (1, 2, 2, 1, 1, 1, 1, 2)),
    ],
    along={
        "length": lambda n: Args(T(n), (2,)),
        "count": lambda n: Args(T(2), (n,)),
        "rows": lambda n: Args(T(n, 1), (1, 2)),
    },
    errors=[Args(T(2, 3), (2, -1))],
    rows=Args(T(7, 11), (1, 3)),
)
_REPEAT.register("repeat", lengths=KERNEL)
_REPEAT.register("tile")
sketched("arguments", ["tile"], lambda: [Args(X, (2,)), Args(X, (3, 1)), Args(X, ())])
sketched("errors", ["repeat"], lambda: [Args(X, (2,))])

Movement(
    typical=[Args(X, 1), Args(T(19, 13)), Args(T(3, 9, 9), diagonal=-2)],
    edges=[*each_shape(least_rank=2), *(Args(T(side, side)) for side in _SIDES)],
    along={
        "columns": lambda n: Args(T(2, n), n // 2),
        "rows": lambda n: Args(T(n, 2), -(n // 2)),
        "batch": lambda n: Args(T(n, 1, 2)),
    },
    arguments=[Args(T(2, 5, 7), k) for k in (-(2**33), -6, -5, -4, -1, 2, 6, 7, 8, 2**33)],
    errors=[Args(T(3)), Args(T())],
    rows=Args(T(7, 5, 6), 1),
).register("tril", "triu", lengths=KERNEL)

Movement(
    typical=[Args(T(7, 9), 1), Args(T(13)), Args(T(11), diagonal=-2), Args(T(9, 7), -3)],
    edges=[
        Args(T(0)),
        Args(T(0), 2),
        Args(T(0, 3)),
        Args(T(1)),
        *(Args(T(*[n] * r)) for n in _SIDES for r in (1, 2)),
    ],
    arguments=[Args(T(5, 7), k) for k in (-6, -5, -4, 6, 7, 8)],
    errors=[Args(T()), Args(T(2, 2, 2))],
).register("diag")

Movement(
    typical=[Args(T(2, 3, 2), 1), Args(T(13)), Args(T(3, 5), offset=-2)],
    edges=[*each_shape()[:-1], *(Args(T(side)) for side in _SIDES)],
).register("diagflat")

Movement(
    typical=[Args(T(2, 3, 2, 5), 1, 3, 0), Args(T(13)), Args(T(3, 7), offset=-2, dim1=-1, dim2=1)],
    edges=[*each_shape(least_rank=1), Args(T(0), 2), *(Args(T(side)) for side in _SIDES)],
    along={"batch": lambda n: Args(T(n, 1))},
    errors=[Args(T(2, 3), 0, 1, -2), Args(T(2, 3), 0, 0, 3)],
    rows=Args(T(7, 5), 1),
).register("diag_embed")

Movement(
    typical=[Args(X, T(2, 3, 7), 2, 3), Args(T(5, 37), T(5), -1, -2), Args(T(5, 37), T(37), dim=0, index=1)],
    edges=[Args(T(3), T(), 0, -3), Args(T(2, 0), T(0), 0, 1), Args(T(*RANK_8), T(*RANK_8[1:]), 0, 2)],
    along={"first": lambda n: Args(T(2, n), T(n), 0, 1), "last": lambda n: Args(T(n, 2), T(n), 1, 0)},
    errors=[Args(T(2, 3), T(3), 0, 2), Args(T(2, 3), T(3), 0, -3), Args(T(2, 3), T(2), 0, 0)],
    rows=Args(T(7, 3, 11), T(7, 11), 1, 2),
).register("select_scatter")

Movement(
    typical=[
        Args(X, T(2, 3, 5, 3), 3, 1, 6, 2),
        Args(X, T(2, 3, 3, 7), dim=-2, start=-4, end=-1),
        Args(T(37, 3), T(8, 3), step=5),
    ],
    edges=[Args(T(0), T(0)), Args(T(3), T(3)), Args(T(*RANK_8), T(*RANK_8[:-1], 2), 7, 1)],
    along={
        "dense": lambda n: Args(T(n + 3), T(n), 0, 2, -1),
        "step": lambda n: Args(T(2 * n), T(n), 0, 1, None, 2),
    },
    arguments=[
        Args(T(5, 7), T(5, length), 1, *span)
        for length, span in ((0, (4, 2)), (0, (7, 9)), (7, (-9, 9)), (2, (2, 2**63 - 1, 3)))
    ],
    errors=[Args(T(5), T(3), 0, 0, 2), Args(T(5), T(5), 0, 0, 5, 0), Args(T(5), T(5), 1)],
    rows=Args(T(7, 37), T(7, 11), 1, 2, 33, 3),
).register("slice_scatter")

Movement(
    typical=[Args(X, T(2, 5, 2), 1, 3, 1), Args(T(7, 9), T(7)), Args(T(5, 7, 3), T(3, 3), offset=-2)],
    edges=[Args(T(0, 3), T(0)), Args(T(3, 4), T(0), 4), *(Args(T(side, side), T(side)) for side in _SIDES)],
    along={"batch": lambda n: Args(T(1, 2, n), T(n, 1), 1)},
    errors=[Args(T(3, 3), T(2)), Args(T(3, 3), T(3), 0, 1, 1)],
    rows=Args(T(7, 5, 6), T(7, 5), 1, 1, 2),
).register("diagonal_scatter")

Movement(
    typical=[Args(T(2, 12, 3, 5), 2), Args(T(18, 2, 5), upscale_factor=3)],
    edges=[Args(T(*shape), 2) for shape in ((0, 4, 2, 3), (4, 1, 1), (2, 3, 1, 2, 8, 2, 3), (2, 132, 2, 3))],
    along={"width": lambda n: Args(T(1, 4, 1, -(-n // 4)), 2)},
    arguments=[Args(T(2, 2 * factor**2, 2, 3), factor) for factor in (1, 3, 4, 5)],
    errors=[Args(T(1, 6, 2, 2), 2), Args(T(4, 4), 2), Args(T(1, 4, 2, 2), 0)],
    rows=Args(T(3, 8, 3, 5), 2),
).register("nn.functional.pixel_shuffle")

Movement(
    typical=[Args(T(2, 3, 6, 10), 2), Args(T(2, 6, 15), downscale_factor=3)],
    edges=[Args(T(*shape), 2) for shape in ((0, 1, 2, 4), (1, 2, 2), (2, 3, 1, 2, 2, 4, 6), (2, 33, 4, 6))],
    along={"width": lambda n: Args(T(1, 1, 2, 2 * -(-n // 4)), 2)},
    arguments=[Args(T(2, 2, 2 * factor, 3 * factor), factor) for factor in (1, 3, 4, 5)],
    errors=[Args(T(1, 1, 3, 4), 2), Args(T(1, 1, 4, 3), 2), Args(T(4, 4), 2), Args(T(1, 1, 2, 2), 0)],
    rows=Args(T(3, 2, 6, 10), 2),
).register("nn.functional.pixel_unshuffle")

Movement(
    typical=[Args(T(2, 6, 5, 7), 2), Args(T(3, 12, 7), groups=3)],
    edges=[Args(T(*shape), 2) for shape in ((0, 4, 2, 3), (1, 4, 1, 1), (2, 6, 2, 3, 2))],
    along={"width": lambda n: Args(T(1, 4, -(-n // 2)), 2), "channels": lambda n: Args(T(1, 2 * n, 1, 1), 2)},
    arguments=[Args(T(2, 36, 2, 3), groups) for groups in (1, 4, 9, 18, 36)],
    errors=[Args(T(1, 5, 2, 2), 2), Args(T(4, 4), 2), Args(T(1, 4, 2, 2), 0)],
    rows=Args(T(3, 6, 3, 5), 3),
).register("nn.functional.channel_shuffle")

Movement(
    typical=[Args(X, (3, 1, 7)), Args(T(5, 37), (5, 1)), Args(T(5, 37), ())],
    edges=[*each_shape(()), Args(T(3, 0), (3, 1)), Args(T(1, 3), (3,)), Args(X, X.shape)],
    errors=[Args(T(2, 3), (2,)), Args(T(3), (1, 3))],
).register("sum_to_size")


@calls("sizes", "sum_to_size")
def exact_sums(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for length in COMPOSITE:
        yield Call(f"inner={length}", draw.integers((1, length), dtype, -2, 3), (1, 1))
        yield Call(f"outer={length}", draw.integers((length, 2), dtype, -2, 3), (2,))
