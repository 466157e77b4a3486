"""Views of one operand, and the `*_copy` operators that give the same elements."""

from dataclasses import replace

import torch

from torchstone.operators import Traits, array, describe, sizes
from torchstone.operators.shape.movement_family import ANY_SHAPE, RANK_8, View, each_shape, in_each_layout
from torchstone.operators.shape.templates import TensorSpec, X, on, on_each, on_pair

_FAR = 2**62

describe(Traits(excluded="it takes and gives only shapes, so no backend takes part"), "broadcast_shapes")
describe(Traits(excluded="these axes need dense tensors; `kinds` tests sparse conversions"), "to_sparse")

ANY_SHAPE.register("conj", "real", "ravel")
replace(ANY_SHAPE, invalid=[on(TensorSpec(3, dtype=torch.bool))]).register("positive")
replace(ANY_SHAPE, invalid=[on(TensorSpec(3, dtype=torch.float32))]).register("imag")
replace(ANY_SHAPE, invalid=[on((3,), out=TensorSpec(3, dtype=torch.bool))]).register("alias_copy")
_RESOLVE = replace(ANY_SHAPE, laid_out=in_each_layout((3, 37)), lengths=sizes.COMPOSITE)
_RESOLVE.register("resolve_conj", "resolve_neg")

_MATRIX = View(
    usual=[on((5, 37))],
    edges=[on(shape) for shape in ((0, 3), (3, 0), (1, 1), (1, 5), (6, 6), (67, 131))],
    along={"columns": lambda n: on((2, n)), "rows": lambda n: on((n, 2))},
)
_MATRIX.register("T")
replace(_MATRIX, invalid=[on((2, 3, 4))]).register("H", "t", "t_copy")

View(
    usual=[on(X)],
    edges=each_shape(least_rank=2),
    along={"columns": lambda n: on((2, n))},
    invalid=[on((3,))],
    rows=on((7, 5, 3)),
).register("mT", "mH")

View(
    usual=[on(X, 1, 3), on((3, 5, 7), -1, 0), on((5, 3, 5), 0, 2)],
    edges=[*each_shape(0, -1), on((67, 131), 0, 1)],
    along={"columns": lambda n: on((2, n), 0, 1), "rows": lambda n: on((n, 2), 1, 0)},
    options=[on(X, 2, 2), on(X, -4, -3), on(X, dim0=-1, dim1=-2)],
    invalid=[on(X, 0, 4), on(X, -5, 0)],
    rows=on((7, 5, 3), 1, 2),
).register("transpose", "transpose_copy")

View(
    usual=[on(X, (2, 0, 3, 1)), on((3, 5, 7), (-1, 0, -2))],
    edges=[on((), ()), on((2, 0, 3), (2, 0, 1)), on(RANK_8, (7, 2, 5, 0, 3, 6, 1, 4))],
    along={"inner": lambda n: on((1, 2, n), (2, 0, 1)), "outer": lambda n: on((n, 1, 2), (1, 2, 0))},
    options=[on(X, dims) for dims in ((0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0))],
    invalid=[on(X, (0, 1, 2)), on(X, (0, 1, 2, 2)), on(X, (0, 1, 2, 4))],
    rows=on((7, 5, 3), (0, 2, 1)),
).register("permute", "permute_copy")

View(
    usual=[on(X, 1, 3), on(X, (0, -1), (2, 0))],
    edges=each_shape(0, -1),
    along={"n": lambda n: on((2, n), 1, 0)},
    invalid=[on(X, (0, 0), (1, 2)), on(X, (0, 1), (2,)), on(X, 0, 4)],
    rows=on((7, 5, 3), 1, 2),
).register("movedim")

View(
    usual=[on((3, 1, 37, 1), 1), on((1, 5, 1, 7)), on((1, 5, 1, 7, 1), (0, -1, 1)), on(X, -1)],
    edges=[*each_shape(), *each_shape(0)],
    along={"n": lambda n: on((1, n), 0)},
    invalid=[on((3, 1), 2), on((3, 1), (1, 1))],
    rows=on((7, 1, 37), 1),
).register("squeeze", "squeeze_copy")

View(
    usual=[on(X, 2), on((5, 7), -1)],
    edges=[*each_shape(0), on((), -1), on((5, 7), -3), on((5, 7), 2)],
    along={"n": lambda n: on((n,), 1)},
    invalid=[on(X, 5), on(X, -6)],
    rows=on((7, 37), 1),
).register("unsqueeze", "unsqueeze_copy")

RESHAPE = View(
    usual=[on(X, (6, 35)), on(X, (7, -1, 2))],
    edges=[*each_shape((-1,)), on((1, 1), ()), on((0, 3), (5, 0, 2)), on((12, 36), RANK_8)],
    along={"n": lambda n: on((n, 2), (2, n))},
    invalid=[on(X, (6, 36)), on(X, (-1, -1)), on(X, (4, -1)), on((0, 3), (0, -1))],
    rows=on((7, 6, 5), (-1, 15)),
)
RESHAPE.register("reshape")

RESHAPE_AS = View(
    usual=[on_pair(X, (7, 30))],
    edges=[on_pair((), (1, 1)), on_pair((1,), ()), on_pair((0, 3), (2, 0)), on_pair((12, 36), RANK_8)],
    along={"n": lambda n: on((n, 2), TensorSpec(2, n, dtype=torch.bool))},
    invalid=[on_pair(X, (6, 36))],
    rows=on_pair((7, 6, 5), (14, 15)),
)
RESHAPE_AS.register("reshape_as")

View(
    usual=[on(X, 1, 2), on(X), on(X, start_dim=-2), on(X, end_dim=1)],
    edges=[*each_shape(), on((2, 0, 3), 1), on(X, 2, 2)],
    along={"n": lambda n: on((n, 2))},
    invalid=[on(X, 2, 1), on(X, 0, 4)],
    rows=on((7, 6, 5), 1),
).register("flatten")

View(
    usual=[on((2, 3, 15, 7), 2, (3, 5)), on((5, 42), -1, (2, -1, 7))],
    edges=[on((0, 6), 1, (2, 3)), on((3, 0), 1, (0, 2)), on((432,), 0, RANK_8), on((1,), 0, (1, 1))],
    along={"n": lambda n: on((2 * n,), 0, (n, 2))},
    invalid=[on(X, 2, (2, 3)), on(X, 4, (1, 1)), on(X, 0, ())],
    rows=on((7, 30), 1, (5, 6)),
).register("unflatten")

_EXPANSIONS = [((), ()), ((), (2, 3)), ((1, 3), (0, 3)), ((0, 1), (2, 0, 3)), ((2, 1, 3), RANK_8)]
View(
    usual=[on((3, 1, 5, 7), (2, 3, 4, 5, 7)), on((5, 7, 1), (-1, 7, 9))],
    edges=[on(shape, size) for shape, size in _EXPANSIONS],
    along={"inner": lambda n: on((2, 1), (2, n)), "outer": lambda n: on((2,), (n, 2))},
    invalid=[on((2, 3), (2, 4)), on((2, 3), (3,)), on((3,), (-1, 3)), on((2,), (0,))],
    rows=on((7, 1, 5), (-1, 3, 5)),
).register("expand", "broadcast_to", "expand_copy")

View(
    usual=[on_pair((3, 1, 5, 7), (3, 2, 5, 7))],
    edges=[on_pair(shape, size) for shape, size in _EXPANSIONS],
    along={"n": lambda n: on_pair((1,), (n,))},
    invalid=[on_pair((2, 3), (2, 4))],
    rows=on_pair((7, 1, 5), (7, 3, 5)),
).register("expand_as")

View(
    usual=[on_pair((3, 1, 5, 7), (2, 1, 7)), on_each((5, 1), (), (7,))],
    edges=[*(on_pair(shape, size) for shape, size in _EXPANSIONS), on((3,))],
    along={"n": lambda n: on_pair((1,), (n,))},
    options=[on_each((5, 1), TensorSpec(7, dtype=torch.int32), TensorSpec(dtype=torch.float32))],
    invalid=[on_pair((2, 3), (2, 4))],
    rows=on_pair((7, 1, 5), (7, 3, 1)),
).register("broadcast_tensors")

View(
    usual=[on((5, 37)), on((37,)), on_each((), (7,), X)],
    edges=[*each_shape(), on([(), (3,)])],
    along={"n": lambda n: on((n,))},
    rows=on((7, 37)),
).register("atleast_1d", "atleast_2d", "atleast_3d")

View(
    usual=[on(X, 2, 3), on(X, -1, -2)],
    edges=[on((3,), 0, -3), on((1,), 0, 0), on((2, 0, 3), 2, 1), on(RANK_8, 4, 2)],
    along={"kept": lambda n: on((n, 2), 1, 1), "selected": lambda n: on((n, 2), 0, n - 1)},
    invalid=[on(X, 2, 5), on(X, 2, -6), on(X, 4, 0), on((), 0, 0), on((0,), 0, 0)],
    rows=on((7, 3, 11), 1, 2),
).register("select")

View(
    usual=[on(X, 3, 1, 6, 2), on(X, dim=-2, start=-4, end=-1), on((37, 3), step=5)],
    edges=each_shape(-1, 1, None, 2, least_rank=1),
    along={"n": lambda n: on((2 * n,), 0, 1, None, 2)},
    options=[
        on((5, 7), 1, *span)
        for span in ((4, 2), (7, 9), (-9, 9), (None, -9), (-_FAR, _FAR), (2, 2**63 - 1, 3), (1, None, 2**33))
    ],
    invalid=[on(X, 0, 0, 2, 0), on(X, 0, 2, 0, -1), on(X, 4), on((), 0)],
    rows=on((7, 37), 1, 2, 33, 3),
).register("slice")

_NARROW = View(
    usual=[on(X, 2, 1, 3), on(X, -1, -5, 4), on((5, 37), 0, 2, 3)],
    edges=[*each_shape(-1, 0, 0, least_rank=1), on((5,), 0, 5, 0), on(RANK_8, 4, 1, 2)],
    along={"inner": lambda n: on((2, n + 3), 1, 2, n), "outer": lambda n: on((n, 3), 1, 1, 1)},
    invalid=[on(X, 2, 3, 3), on(X, 2, 6, 0), on(X, 2, -6, 1), on(X, 2, 1, -1), on((), 0, 0, 1)],
    rows=on((7, 37), 1, 3, 29),
)
_NARROW.register("narrow_copy")
_STARTS = (array(2, torch.int64), array(-4, torch.int32), array(1, torch.int64).on_host())
replace(_NARROW, options=[on(X, 3, start, 3) for start in _STARTS]).register("narrow")

View(
    usual=[on(X, offset=1, dim1=3, dim2=1), on((3, 5, 7), offset=-2), on((7, 9))],
    edges=[*each_shape(least_rank=2), on((17, 17)), on((257, 258), offset=1)],
    along={"batch": lambda n: on((2, n, 1), dim1=0, dim2=2)},
    options=[on((5, 7), offset=offset) for offset in (-6, -5, -4, 2, 6, 7, 2**33)],
    invalid=[on(X, dim1=1, dim2=-3), on(X, dim1=0, dim2=4), on((3,))],
    rows=on((7, 5, 6), offset=1, dim1=1, dim2=2),
).register("diagonal", "linalg.diagonal", "diagonal_copy")

View(
    usual=[on((2, 3, 11, 5), 2, 4, 2), on((5, 37), -1, 3, 5), on((9, 7), 0, 3, 3)],
    edges=[*each_shape(0, 0, 1), on((), 0, 1, 1), on((5,), 0, 5, 9), on(RANK_8, 4, 2, 1)],
    along={"windows": lambda n: on((n + 1,), 0, 2, 1), "size": lambda n: on((n + 3,), 0, n, 3)},
    invalid=[on(X, 2, 6, 1), on(X, 2, 2, 0), on(X, 4, 1, 1)],
    rows=on((7, 19), 1, 4, 3),
).register("unfold", "unfold_copy")
