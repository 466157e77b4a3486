"""Operators whose results or strides depend on the operand's layout."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from torchstone.operators import (
    DENSE,
    MISALIGNED,
    OFFSET,
    STRIDED,
    TRANSPOSED,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    describe,
    dtypes,
    extra_calls,
    layouts,
    leave_out,
)
from torchstone.operators.shape.movement_family import (
    ANY_SHAPE,
    RANK_8,
    Kernel,
    Movement,
    View,
    in_each_format,
    in_each_layout,
)
from torchstone.operators.shape.templates import OperandPool, TensorSpec, X, on, on_pair
from torchstone.operators.shape.view_calls import RESHAPE, RESHAPE_AS

_LAYOUT_SENSITIVE = (
    *("as_strided", "as_strided_copy", "as_strided_scatter", "resize_", "resize_as_"),
    *("view", "view_as", "view_copy", "view_as_real", "view_as_complex"),
)
describe(Traits(layout_sensitive=True), *_LAYOUT_SENSITIVE)
_OTHER_FUNCTION = Limitation("backward-layouts", "another layout gives another function, or none")
leave_out(_OTHER_FUNCTION, *_LAYOUT_SENSITIVE)

Kernel(
    usual=[*ANY_SHAPE.usual, on(X, memory_format=torch.channels_last)],
    edges=ANY_SHAPE.edges,
    along={
        "strided": lambda n: on(TensorSpec(n, layout=STRIDED)),
        "dense": lambda n: on((n,)),
        "transposed": lambda n: on(
            TensorSpec(2, n, layout=TRANSPOSED), memory_format=torch.contiguous_format
        ),
        "rows": lambda n: on(TensorSpec(n, 2, layout=layouts.SLICED)),
    },
    laid_out=[*in_each_format(), *in_each_layout(RANK_8), *in_each_layout((3, 2, 4, 5, 3))],
    invalid=[on((2, 3, 4), memory_format=torch.channels_last), on(X, memory_format=torch.channels_last_3d)],
    rows=on((7, 3, 2, 5), memory_format=torch.channels_last),
).register("clone", "contiguous")

#: Shapes of 2 × 3 × 4 × 5 elements that these layouts can be viewed in.
_VIEWABLE = [
    *((layout, (6, 20)) for layout in (DENSE, OFFSET, MISALIGNED)),
    *((layout, (6, 20)) for layout in (layouts.CONJ, layouts.NEG, layouts.EXPANDED)),
    *((layout, (2, 3, 2, 2, 1, 5)) for layout in (TRANSPOSED, layouts.PERMUTED)),
    *((layout, (24, 5)) for layout in (STRIDED, layouts.SLICED)),
    (layouts.CHANNELS_LAST, (2, 3, 20)),
    (layouts.BROADCAST, (2, 60)),
]
_VIEW = replace(
    RESHAPE,
    edges=[on((), (1,)), on((1, 1), ()), on((0, 3), (5, 0, 2)), on((12, 36), RANK_8)],
    laid_out=[on(TensorSpec(2, 3, 4, 5, layout=layout), shape) for layout, shape in _VIEWABLE],
)
_VIEW.register("view_copy")
_NEEDS_COPY = [on(TensorSpec(3, 4, layout=layout), (12,)) for layout in (TRANSPOSED, layouts.SLICED)]
replace(_VIEW, invalid=[*_VIEW.invalid, *_NEEDS_COPY]).register("view")

replace(
    RESHAPE_AS,
    laid_out=[on_pair(TensorSpec(2, 3, 4, 5, layout=layout), shape) for layout, shape in _VIEWABLE],
    invalid=[*RESHAPE_AS.invalid, on_pair(TensorSpec(3, 4, layout=TRANSPOSED), (12,))],
).register("view_as")

leave_out(Limitation("backward-arguments", "a view as another dtype has no derivative"), "view", "view_copy")
leave_out(Limitation("arguments", "most bytes are no valid bool", part="views as bool"), "view", "view_copy")


@extra_calls("arguments", "view", "view_copy")
def other_dtypes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    operands = [TensorSpec(3, 16), TensorSpec(3, 16, layout=OFFSET)]
    templates = (on(x, other) for other in dtypes.COMMON if other != torch.bool for x in operands)
    return OperandPool(dtype, draw).calls(templates)


replace(
    ANY_SHAPE,
    laid_out=[x for x in in_each_layout((2, 3, 4, 5)) if x.tensors[0].layout is not layouts.CONJ],
    invalid=[on(TensorSpec(3, layout=layouts.CONJ)), on(TensorSpec(3, dtype=torch.float32))],
).register("view_as_real")

_PAIRS_APART = (layouts.explicit((2, 6, 1)), layouts.explicit((22, 4, 1), 6))
View(
    usual=[on((3, 5, 7, 2))],
    edges=[on((2,)), on((0, 2)), on((*RANK_8[1:], 2))],
    along={"n": lambda n: on((n, 2))},
    laid_out=[
        on(TensorSpec(3, 5, 2, layout=layout))
        for layout in (DENSE, OFFSET, layouts.NEG, layouts.BROADCAST, *_PAIRS_APART)
    ],
    invalid=[
        on(()),
        on((2, 3)),
        *(on(TensorSpec(3, 2, layout=x)) for x in (TRANSPOSED, MISALIGNED, layouts.SLICED)),
    ],
    rows=on((7, 19, 2)),
).register("view_as_complex")

View(
    usual=[
        on(X, (3, 4, 5), (2, 40, 7), 11),
        on(X, (9, 11), (3, 1)),
        on((37,), (4, 5), (0, 3), storage_offset=2),
    ],
    edges=[
        on((), (), ()),
        on((5,), (), (), 4),
        on((5,), (0, 3), (1, 1)),
        on((432,), RANK_8, layouts.PERMUTED.strides(RANK_8)),
    ],
    along={"n": lambda n: on((2 * n,), (n,), (2,), 1)},
    laid_out=[*in_each_layout((3, 4, 5), (3, 4), (1, 5)), *in_each_layout((3, 4, 5), (2, 5), (9, 2), 1)],
    invalid=[on((6,), (2, 3), (3, 1), 1), on((6,), (2,), (-1,), 3), on((6,), (2, 3), (1,))],
).register("as_strided", "as_strided_copy")

Movement(
    usual=[on_pair(X, (3, 4, 5), (3, 4, 5), (2, 40, 7), 11), on_pair((5, 37), (9, 3), (9, 3), (1, 37))],
    edges=[on_pair((), (), (), ()), on_pair((5,), (), (), (), 4), on_pair((5,), (0, 3), (0, 3), (1, 1))],
    along={"n": lambda n: on_pair((2 * n,), (n,), (n,), (2,), 1)},
    laid_out=[
        *(
            on_pair(TensorSpec(4, 5, layout=x), (3, 2), (3, 2), (1, 7), 4)
            for x in (DENSE, TRANSPOSED, MISALIGNED, layouts.SLICED)
        ),
        *(on(X, *src.args, (3, 4, 5), (2, 40, 7), 11) for src in in_each_layout((3, 4, 5))),
    ],
    invalid=[on_pair((6,), (3,), (2,), (1,)), on_pair((6,), (2, 3), (2, 3), (3, 1), 1)],
).register("as_strided_scatter")

#: From one shape to another: as many elements, fewer, more, and the edges.
_RESIZES = [((2, 3, 5, 7), (7, 30)), ((5, 37), (3, 11)), ((5, 7), (9, 37)), ((5, 7), (5, 7))]
_EDGE_RESIZES = [((), (3,)), ((3,), ()), ((0,), (2, 3)), ((2, 3), (0, 4)), ((5, 7), RANK_8)]


def _register_resize(name: str, target: Callable[[layouts.Shape], Any]) -> None:
    # OpInfo resizes a clone, which has lost the operand's offset and the storage around it.
    describe(Traits(function=getattr(torch.Tensor, name)), name)
    leave_out(Limitation("inplace", "it has no other form"), name)
    Movement(
        usual=[on(shape, target(size)) for shape, size in _RESIZES],
        edges=[on(shape, target(size)) for shape, size in _EDGE_RESIZES],
        along={"grown": lambda n: on((n,), target((2, n)))},
        options=[on((5, 37), target((2, 3, 4, 5)), memory_format=torch.channels_last)],
        laid_out=[
            on(TensorSpec(4, 5, layout=layout), target(size))
            for layout in (DENSE, OFFSET, MISALIGNED, TRANSPOSED, STRIDED)
            for size in ((4, 5), (3, 2), (9, 37))
        ],
        invalid=[on((6,), target((2, 3)), memory_format=torch.channels_last)],
    ).register(name)


_register_resize("resize_", tuple)
_register_resize("resize_as_", lambda shape: TensorSpec(*shape))
