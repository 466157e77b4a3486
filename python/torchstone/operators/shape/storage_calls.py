"""Operators whose results or strides depend on the operand's layout."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torchstone.core.layouts import CHANNELS_LAST, SLICED
from torchstone.operators import (
    DENSE,
    MISALIGNED,
    OFFSET,
    STRIDED,
    TRANSPOSED,
    Calls,
    Draw,
    Operator,
    Shape,
    calls,
    dtypes,
    explicit,
    layouts,
    old_describe,
)
from torchstone.operators.shape.movement_family import (
    KERNEL,
    RANK_8,
    WHOLE,
    Movement,
    in_each_format,
    in_each_layout,
)
from torchstone.operators.shape.templates import Args, Stock, T

X = T(2, 3, 5, 7)

old_describe(
    *("as_strided", "as_strided_copy", "as_strided_scatter", "resize_", "resize_as_"),
    *("view", "view_as", "view_copy", "view_as_real", "view_as_complex"),
    layout_sensitive=True,
    without={"backward-layouts": "another layout gives another function, or none"},
)
old_describe("view", "view_copy", without={"backward-arguments": "a view as another dtype has no derivative"})

Movement(
    typical=[*WHOLE.typical, Args(X, memory_format=torch.channels_last)],
    edges=WHOLE.edges,
    along={
        "strided": lambda n: Args(T(n, layout=STRIDED)),
        "dense": lambda n: Args(T(n)),
        "transposed": lambda n: Args(T(2, n, layout=TRANSPOSED), memory_format=torch.contiguous_format),
        "rows": lambda n: Args(T(n, 2, layout=SLICED)),
    },
    layouts=[*in_each_format(), *in_each_layout(RANK_8), *in_each_layout((3, 2, 4, 5, 3))],
    errors=[
        Args(T(2, 3, 4), memory_format=torch.channels_last),
        Args(X, memory_format=torch.channels_last_3d),
    ],
    rows=Args(T(7, 3, 2, 5), memory_format=torch.channels_last),
).register("clone", "contiguous", lengths=KERNEL)

#: Shapes of 2 × 3 × 4 × 5 elements that these layouts can be viewed in.
_VIEWABLE = [
    *(
        (layout, (6, 20))
        for layout in (DENSE, OFFSET, MISALIGNED, layouts.CONJ, layouts.NEG, layouts.EXPANDED)
    ),
    *((layout, (2, 3, 2, 2, 1, 5)) for layout in (TRANSPOSED, layouts.PERMUTED)),
    *((layout, (24, 5)) for layout in (STRIDED, SLICED)),
    (CHANNELS_LAST, (2, 3, 20)),
    (layouts.BROADCAST, (2, 60)),
]
_VIEW = Movement(
    typical=[Args(X, (6, 35)), Args(X, (7, -1, 2))],
    edges=[Args(T(), (1,)), Args(T(1, 1), ()), Args(T(0, 3), (5, 0, 2)), Args(T(12, 36), RANK_8)],
    along={"n": lambda n: Args(T(n, 2), (2, n))},
    layouts=[Args(T(2, 3, 4, 5, layout=layout), shape) for layout, shape in _VIEWABLE],
    errors=[Args(X, (6, 36)), Args(X, (-1, -1)), Args(X, (4, -1)), Args(T(0, 3), (0, -1))],
    rows=Args(T(7, 6, 5), (-1, 15)),
)
_VIEW.register("view_copy")
replace(
    _VIEW,
    errors=[*_VIEW.errors, Args(T(3, 4, layout=TRANSPOSED), (12,)), Args(T(3, 4, layout=SLICED), (12,))],
).register_view("view")

Movement(
    typical=[Args(X, T(7, 30))],
    edges=[Args(T(), T(1, 1)), Args(T(1), T()), Args(T(0, 3), T(2, 0)), Args(T(12, 36), T(*RANK_8))],
    along={"n": lambda n: Args(T(n, 2), T(2, n, dtype=torch.bool))},
    layouts=[Args(T(2, 3, 4, 5, layout=layout), T(*shape)) for layout, shape in _VIEWABLE],
    errors=[Args(X, T(6, 36)), Args(T(3, 4, layout=TRANSPOSED), T(12))],
    rows=Args(T(7, 6, 5), T(14, 15)),
).register_view("view_as")


@calls("arguments", "view", "view_copy")
def other_dtypes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Not bool, for which most bytes are no value."""
    targets = [other for other in dtypes.COMMON if other != torch.bool]
    sketches = (
        Args(T(3, 16, layout=layout), other) for other in targets for layout in (layouts.PLAIN, OFFSET)
    )
    return Stock(dtype, draw).calls(sketches)


replace(
    WHOLE,
    layouts=[x for x in in_each_layout((2, 3, 4, 5)) if x.tensors[0].layout is not layouts.CONJ],
    errors=[Args(T(3, layout=layouts.CONJ)), Args(T(3, dtype=torch.float32))],
).register_view("view_as_real")

Movement(
    typical=[Args(T(3, 5, 7, 2))],
    edges=[Args(T(2)), Args(T(0, 2)), Args(T(*RANK_8[1:], 2))],
    along={"n": lambda n: Args(T(n, 2))},
    layouts=[
        Args(T(3, 5, 2, layout=layout))
        for layout in (
            DENSE,
            OFFSET,
            layouts.NEG,
            layouts.BROADCAST,
            explicit((2, 6, 1)),
            explicit((22, 4, 1), 6),
        )
    ],
    errors=[Args(T()), Args(T(2, 3)), *(Args(T(3, 2, layout=x)) for x in (TRANSPOSED, MISALIGNED, SLICED))],
    rows=Args(T(7, 19, 2)),
).register_view("view_as_complex")

Movement(
    typical=[
        Args(X, (3, 4, 5), (2, 40, 7), 11),
        Args(X, (9, 11), (3, 1)),
        Args(T(37), (4, 5), (0, 3), storage_offset=2),
    ],
    edges=[
        Args(T(), (), ()),
        Args(T(5), (), (), 4),
        Args(T(5), (0, 3), (1, 1)),
        Args(T(432), RANK_8, layouts.PERMUTED.strides(RANK_8)),
    ],
    along={"n": lambda n: Args(T(2 * n), (n,), (2,), 1)},
    layouts=[*in_each_layout((3, 4, 5), (3, 4), (1, 5)), *in_each_layout((3, 4, 5), (2, 5), (9, 2), 1)],
    errors=[Args(T(6), (2, 3), (3, 1), 1), Args(T(6), (2,), (-1,), 3), Args(T(6), (2, 3), (1,))],
).register_view("as_strided", copies=["as_strided_copy"])

Movement(
    typical=[Args(X, T(3, 4, 5), (3, 4, 5), (2, 40, 7), 11), Args(T(5, 37), T(9, 3), (9, 3), (1, 37))],
    edges=[Args(T(), T(), (), ()), Args(T(5), T(), (), (), 4), Args(T(5), T(0, 3), (0, 3), (1, 1))],
    along={"n": lambda n: Args(T(2 * n), T(n), (n,), (2,), 1)},
    layouts=[
        *(
            Args(T(4, 5, layout=x), T(3, 2), (3, 2), (1, 7), 4)
            for x in (DENSE, TRANSPOSED, MISALIGNED, SLICED)
        ),
        *(Args(X, *src.args, (3, 4, 5), (2, 40, 7), 11) for src in in_each_layout((3, 4, 5))),
    ],
    errors=[Args(T(6), T(3), (2,), (1,)), Args(T(6), T(2, 3), (2, 3), (3, 1), 1)],
).register("as_strided_scatter")

#: From one shape to another: as many elements, fewer, more, and the edges.
_RESIZES = [((2, 3, 5, 7), (7, 30)), ((5, 37), (3, 11)), ((5, 7), (9, 37)), ((5, 7), (5, 7))]
_EDGE_RESIZES = [((), (3,)), ((3,), ()), ((0,), (2, 3)), ((2, 3), (0, 4)), ((5, 7), RANK_8)]


def _register_resize(name: str, target: Callable[[Shape], Any]) -> None:
    # OpInfo resizes a clone, which has lost the operand's offset and the storage around it.
    old_describe(name, function=getattr(torch.Tensor, name), without={"inplace": "it has no other form"})
    Movement(
        typical=[Args(T(*shape), target(size)) for shape, size in _RESIZES],
        edges=[Args(T(*shape), target(size)) for shape, size in _EDGE_RESIZES],
        along={"grown": lambda n: Args(T(n), target((2, n)))},
        arguments=[Args(T(5, 37), target((2, 3, 4, 5)), memory_format=torch.channels_last)],
        layouts=[
            Args(T(4, 5, layout=layout), target(size))
            for layout in (DENSE, OFFSET, MISALIGNED, TRANSPOSED, STRIDED)
            for size in ((4, 5), (3, 2), (9, 37))
        ],
        errors=[Args(T(6), target((2, 3)), memory_format=torch.channels_last)],
    ).register(name)


_register_resize("resize_", tuple)
_register_resize("resize_as_", lambda shape: T(*shape))
