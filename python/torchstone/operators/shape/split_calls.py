"""Operators that split one tensor into several."""

from dataclasses import replace

import torch

from torchstone.operators import Array, Call, Traits, array, describe
from torchstone.operators.shape.movement_family import RANK_8, View, each_shape
from torchstone.operators.shape.templates import X, on

describe(Traits(list_out=True), "split_with_sizes_copy", "unbind_copy")


_SIZED = View(
    usual=[on(X, [1, 4, 2], 3), on((37, 3), [17, 20]), on(X, [3, 2], dim=-2)],
    edges=[
        on((0,), [0, 0]),
        on((5,), [5]),
        on((3, 5), [0, 2, 0, 3, 0], 1),
        on(RANK_8, [1, 2], 4),
        on((2, 130), [2] * 65, 1).named("many"),
    ],
    along={"first": lambda n: on((n + 3,), [3, n]), "last": lambda n: on((n, 2), [1, 1], 1)},
    invalid=[on((5,), [2, 2]), on((5,), [2, 4]), on((5,), [6, -1]), on((), [1])],
    rows=on((7, 37), [16, 21], 1),
)
_SIZED.register("split_with_sizes", "split_with_sizes_copy")

_EVEN = View(
    usual=[on(X, 2, 2), on((37, 3), 10), on((5, 12), 4, -1)],
    edges=[*each_shape(2, -1, least_rank=1), on((0,), 0), on((5,), 9), on((65,), 1)],
    along={"n": lambda n: on((n + 1,), n)},
    invalid=[on(X, 0), on(X, -1), on(X, 2, 4), on((), 1)],
    rows=on((7, 37), 16, 1),
)
_EVEN.register("unsafe_split")
replace(_EVEN, options=_SIZED.usual).register("split")

View(
    usual=[on(X, 2, 2), on((37, 3), 4), on((5, 12), 5, dim=-1)],
    edges=[*each_shape(2, -1, least_rank=1), on((5,), 9), on((5,), 1)],
    along={"n": lambda n: on((n,), 3)},
    invalid=[on(X, 0), on(X, 2, 4), on((), 1)],
    rows=on((7, 37), 3, 1),
).register("chunk", "unsafe_chunk")


def _cuts_on_host(call: Call) -> Call:
    return call.mapped("", lambda x: x.on_host() if isinstance(x, Array) and x is not call.args[0] else x)


describe(Traits(adapt_sample=_cuts_on_host), "tensor_split")
View(
    usual=[on(X, 3, 3), on((37, 3), (5, 20)), on(X, [-4, 3], dim=-2)],
    edges=[*each_shape(2, -1, least_rank=1), on((3,), 5)],
    along={"n": lambda n: on((n,), 3)},
    options=[
        *(on((3, 7), cuts, 1) for cuts in ((5, 2), (0, 7, 9), (3, 3), ())),
        *(on((3, 7), array(cuts, torch.int64).on_host(), 1) for cuts in (3, [2, 6])),
    ],
    invalid=[on(X, 0), on(X, 2, 4), on((), 1)],
    rows=on((7, 37), 3, 1),
).register("tensor_split")

for _name, _least_rank in {"hsplit": 1, "vsplit": 2, "dsplit": 3}.items():
    View(
        usual=[on((6, 9, 3, 2), 3), on((5, 6, 7), [1, 4])],
        edges=[*each_shape([1], least_rank=_least_rank), on((2, 2, 8193), 1)],
        invalid=[on((5, 5, 5), 2), on((4, 4, 4), 0), on((2,) * (_least_rank - 1), 1)],
        rows=None if _name == "vsplit" else on((7, 4, 6), 2),
    ).register(_name)

View(
    usual=[on(X, 1), on((3, 37)), on((5, 7, 2), dim=-1)],
    edges=[on((3,)), on((1, 1)), on((3, 0)), on(RANK_8, 4), on((2, 65), 1)],
    along={"first": lambda n: on((2, n)), "last": lambda n: on((n, 2), 1)},
    invalid=[on(X, 4), on(())],
    rows=on((7, 3, 11), 1),
).register("unbind", "unbind_copy")
