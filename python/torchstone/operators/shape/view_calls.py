"""Views of one operand, and the `*_copy` operators that give the same elements."""

from dataclasses import replace

import torch

from torchstone.operators import (
    Call,
    Calls,
    Draw,
    Operator,
    array,
    calls,
    dtypes,
    old_describe,
    special_values,
)
from torchstone.operators.shape.movement_family import RANK_8, WHOLE, Movement, each_shape, in_each_layout
from torchstone.operators.shape.templates import Args, Stock, T

X = T(2, 3, 5, 7)
_FAR = 2**62

old_describe("broadcast_shapes", excluded="it takes and gives only shapes, so no backend takes part")
old_describe("to_sparse", excluded="sparse layouts are outside the contract")

WHOLE.register_view("positive", "conj", "real", "imag", "ravel", copies=["alias_copy"])
replace(WHOLE, layouts=in_each_layout((3, 37))).register("resolve_conj", "resolve_neg")

Movement(
    typical=[Args(T(5, 37))],
    edges=[Args(T(*shape)) for shape in ((0, 3), (3, 0), (1, 1), (1, 5), (6, 6), (67, 131))],
    along={"columns": lambda n: Args(T(2, n)), "rows": lambda n: Args(T(n, 2))},
).register_view("T", "H", "t", copies=["t_copy"])

Movement(
    typical=[Args(X)],
    edges=each_shape(least_rank=2),
    along={"columns": lambda n: Args(T(2, n))},
    errors=[Args(T(3))],
    rows=Args(T(7, 5, 3)),
).register_view("mT", "mH")

Movement(
    typical=[Args(X, 1, 3), Args(T(3, 5, 7), -1, 0), Args(T(5, 3, 5), 0, 2)],
    edges=[*each_shape(0, -1), Args(T(67, 131), 0, 1)],
    along={"columns": lambda n: Args(T(2, n), 0, 1), "rows": lambda n: Args(T(n, 2), 1, 0)},
    arguments=[Args(X, 2, 2), Args(X, -4, -3), Args(X, dim0=-1, dim1=-2)],
    errors=[Args(X, 0, 4), Args(X, -5, 0)],
    rows=Args(T(7, 5, 3), 1, 2),
).register_view("transpose", copies=["transpose_copy"])

Movement(
    typical=[Args(X, (2, 0, 3, 1)), Args(T(3, 5, 7), (-1, 0, -2))],
    edges=[Args(T(), ()), Args(T(2, 0, 3), (2, 0, 1)), Args(T(*RANK_8), (7, 2, 5, 0, 3, 6, 1, 4))],
    along={"inner": lambda n: Args(T(1, 2, n), (2, 0, 1)), "outer": lambda n: Args(T(n, 1, 2), (1, 2, 0))},
    arguments=[Args(X, dims) for dims in ((0, 1, 2, 3), (0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0))],
    errors=[Args(X, (0, 1, 2)), Args(X, (0, 1, 2, 2)), Args(X, (0, 1, 2, 4))],
    rows=Args(T(7, 5, 3), (0, 2, 1)),
).register_view("permute", copies=["permute_copy"])

Movement(
    typical=[Args(X, 1, 3), Args(X, (0, -1), (2, 0))],
    edges=each_shape(0, -1),
    along={"n": lambda n: Args(T(2, n), 1, 0)},
    errors=[Args(X, (0, 0), (1, 2)), Args(X, (0, 1), (2,)), Args(X, 0, 4)],
    rows=Args(T(7, 5, 3), 1, 2),
).register_view("movedim")

Movement(
    typical=[Args(T(3, 1, 37, 1), 1), Args(T(1, 5, 1, 7)), Args(T(1, 5, 1, 7, 1), (0, -1, 1)), Args(X, -1)],
    edges=[*each_shape(), *each_shape(0)],
    along={"n": lambda n: Args(T(1, n), 0)},
    errors=[Args(T(3, 1), 2), Args(T(3, 1), (1, 1))],
    rows=Args(T(7, 1, 37), 1),
).register_view("squeeze", copies=["squeeze_copy"])

Movement(
    typical=[Args(X, 2), Args(T(5, 7), -1)],
    edges=[*each_shape(0), Args(T(), -1), Args(T(5, 7), -3), Args(T(5, 7), 2)],
    along={"n": lambda n: Args(T(n), 1)},
    errors=[Args(X, 5), Args(X, -6)],
    rows=Args(T(7, 37), 1),
).register_view("unsqueeze", copies=["unsqueeze_copy"])

Movement(
    typical=[Args(X, (6, 35)), Args(X, (7, -1, 2))],
    edges=[*each_shape((-1,)), Args(T(1, 1), ()), Args(T(0, 3), (5, 0, 2)), Args(T(12, 36), RANK_8)],
    along={"n": lambda n: Args(T(n, 2), (2, n))},
    errors=[Args(X, (6, 36)), Args(X, (-1, -1)), Args(X, (4, -1)), Args(T(0, 3), (0, -1))],
    rows=Args(T(7, 6, 5), (-1, 15)),
).register_view("reshape")

Movement(
    typical=[Args(X, T(7, 30))],
    edges=[Args(T(), T(1, 1)), Args(T(1), T()), Args(T(0, 3), T(2, 0)), Args(T(12, 36), T(*RANK_8))],
    along={"n": lambda n: Args(T(n, 2), T(2, n, dtype=torch.bool))},
    errors=[Args(X, T(6, 36))],
    rows=Args(T(7, 6, 5), T(14, 15)),
).register_view("reshape_as")

Movement(
    typical=[Args(X, 1, 2), Args(X), Args(X, start_dim=-2), Args(X, end_dim=1)],
    edges=[*each_shape(), Args(T(2, 0, 3), 1), Args(X, 2, 2)],
    along={"n": lambda n: Args(T(n, 2))},
    errors=[Args(X, 2, 1), Args(X, 0, 4)],
    rows=Args(T(7, 6, 5), 1),
).register_view("flatten")

Movement(
    typical=[Args(T(2, 3, 15, 7), 2, (3, 5)), Args(T(5, 42), -1, (2, -1, 7))],
    edges=[
        Args(T(0, 6), 1, (2, 3)),
        Args(T(3, 0), 1, (0, 2)),
        Args(T(432), 0, RANK_8),
        Args(T(1), 0, (1, 1)),
    ],
    along={"n": lambda n: Args(T(2 * n), 0, (n, 2))},
    errors=[Args(X, 2, (2, 3)), Args(X, 4, (1, 1)), Args(X, 0, ())],
    rows=Args(T(7, 30), 1, (5, 6)),
).register_view("unflatten")

_EXPANSIONS = [((), ()), ((), (2, 3)), ((1, 3), (0, 3)), ((0, 1), (2, 0, 3)), ((2, 1, 3), RANK_8)]
Movement(
    typical=[Args(T(3, 1, 5, 7), (2, 3, 4, 5, 7)), Args(T(5, 7, 1), (-1, 7, 9))],
    edges=[Args(T(*shape), size) for shape, size in _EXPANSIONS],
    along={"inner": lambda n: Args(T(2, 1), (2, n)), "outer": lambda n: Args(T(2), (n, 2))},
    errors=[Args(T(2, 3), (2, 4)), Args(T(2, 3), (3,)), Args(T(3), (-1, 3)), Args(T(2), (0,))],
    rows=Args(T(7, 1, 5), (-1, 3, 5)),
).register_view("expand", "broadcast_to", copies=["expand_copy"])

Movement(
    typical=[Args(T(3, 1, 5, 7), T(3, 2, 5, 7))],
    edges=[Args(T(*shape), T(*size)) for shape, size in _EXPANSIONS],
    along={"n": lambda n: Args(T(1), T(n))},
    errors=[Args(T(2, 3), T(2, 4))],
    rows=Args(T(7, 1, 5), T(7, 3, 5)),
).register_view("expand_as")

Movement(
    typical=[Args(T(3, 1, 5, 7), T(2, 1, 7)), Args(T(5, 1), T(), T(7))],
    edges=[*(Args(T(*shape), T(*size)) for shape, size in _EXPANSIONS), Args(T(3))],
    along={"n": lambda n: Args(T(1), T(n))},
    arguments=[Args(T(5, 1), T(7, dtype=torch.int32), T(dtype=torch.float32))],
    errors=[Args(T(2, 3), T(2, 4))],
    rows=Args(T(7, 1, 5), T(7, 3, 1)),
).register_view("broadcast_tensors")

Movement(
    typical=[Args(T(5, 37)), Args(T(37)), Args(T(), T(7), X)],
    edges=[*each_shape(), Args([T(), T(3)])],
    along={"n": lambda n: Args(T(n))},
    rows=Args(T(7, 37)),
).register_view("atleast_1d", "atleast_2d", "atleast_3d")

Movement(
    typical=[Args(X, 2, 3), Args(X, -1, -2)],
    edges=[Args(T(3), 0, -3), Args(T(1), 0, 0), Args(T(2, 0, 3), 2, 1), Args(T(*RANK_8), 4, 2)],
    along={"kept": lambda n: Args(T(n, 2), 1, 1), "selected": lambda n: Args(T(n, 2), 0, n - 1)},
    errors=[Args(X, 2, 5), Args(X, 2, -6), Args(X, 4, 0), Args(T(), 0, 0), Args(T(0), 0, 0)],
    rows=Args(T(7, 3, 11), 1, 2),
).register_view("select")

Movement(
    typical=[Args(X, 3, 1, 6, 2), Args(X, dim=-2, start=-4, end=-1), Args(T(37, 3), step=5)],
    edges=each_shape(-1, 1, None, 2, least_rank=1),
    along={"n": lambda n: Args(T(2 * n), 0, 1, None, 2)},
    arguments=[
        Args(T(5, 7), 1, *span)
        for span in ((4, 2), (7, 9), (-9, 9), (None, -9), (-_FAR, _FAR), (2, 2**63 - 1, 3), (1, None, 2**33))
    ],
    errors=[Args(X, 0, 0, 2, 0), Args(X, 0, 2, 0, -1), Args(X, 4), Args(T(), 0)],
    rows=Args(T(7, 37), 1, 2, 33, 3),
).register_view("slice")

Movement(
    typical=[Args(X, 2, 1, 3), Args(X, -1, -5, 4), Args(T(5, 37), 0, 2, 3)],
    edges=[*each_shape(-1, 0, 0, least_rank=1), Args(T(5), 0, 5, 0), Args(T(*RANK_8), 4, 1, 2)],
    along={"inner": lambda n: Args(T(2, n + 3), 1, 2, n), "outer": lambda n: Args(T(n, 3), 1, 1, 1)},
    errors=[Args(X, 2, 3, 3), Args(X, 2, 6, 0), Args(X, 2, -6, 1), Args(X, 2, 1, -1), Args(T(), 0, 0, 1)],
    rows=Args(T(7, 37), 1, 3, 29),
).register_view("narrow", copies=["narrow_copy"])


@calls("arguments", "narrow")
def start_in_a_tensor(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    starts = (array(2, torch.int64), array(-4, torch.int32), array(1, torch.int64).on_host())
    return Stock(dtype, draw).calls(Args(X, 3, start, 3) for start in starts)


Movement(
    typical=[Args(X, offset=1, dim1=3, dim2=1), Args(T(3, 5, 7), offset=-2), Args(T(7, 9))],
    edges=[*each_shape(least_rank=2), Args(T(17, 17)), Args(T(257, 258), offset=1)],
    along={"batch": lambda n: Args(T(2, n, 1), dim1=0, dim2=2)},
    arguments=[Args(T(5, 7), offset=offset) for offset in (-6, -5, -4, 2, 6, 7, 2**33)],
    errors=[Args(X, dim1=1, dim2=-3), Args(X, dim1=0, dim2=4), Args(T(3))],
    rows=Args(T(7, 5, 6), offset=1, dim1=1, dim2=2),
).register_view("diagonal", "linalg.diagonal", copies=["diagonal_copy"])

Movement(
    typical=[Args(T(2, 3, 11, 5), 2, 4, 2), Args(T(5, 37), -1, 3, 5), Args(T(9, 7), 0, 3, 3)],
    edges=[*each_shape(0, 0, 1), Args(T(), 0, 1, 1), Args(T(5), 0, 5, 9), Args(T(*RANK_8), 4, 2, 1)],
    along={"windows": lambda n: Args(T(n + 1), 0, 2, 1), "size": lambda n: Args(T(n + 3), 0, n, 3)},
    errors=[Args(X, 2, 6, 1), Args(X, 2, 2, 0), Args(X, 4, 1, 1)],
    rows=Args(T(7, 19), 1, 4, 3),
).register_view("unfold", copies=["unfold_copy"])

old_describe("item", function=torch.Tensor.item)
calls("typical", "item")(lambda op, dtype, draw: Stock(dtype, draw).calls([Args(T()), Args(T(1, 1, 1, 1))]))


@calls("values", "item")
def each_special_value(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    for name, values in special_values(dtypes.real_of(dtype)).items():
        for position, value in enumerate(values):
            yield Call(
                f"{name}#{position}", array(complex(value, -value) if dtype.is_complex else value, dtype)
            )
