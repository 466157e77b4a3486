"""New tensors that hold one value, a fixed pattern, or nothing yet."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from torchstone.operators import (
    DEVICE,
    EMPTY,
    RANKS,
    Call,
    Calls,
    Draw,
    Operator,
    Shape,
    calls,
    dtypes,
    old_describe,
    special_values,
)
from torchstone.operators.shape.movement_family import (
    COMPOSITE,
    KERNEL,
    RANK_8,
    VIEW,
    Movement,
    in_each_format,
    sketched,
)
from torchstone.operators.shape.templates import NUMBER, OWN, Args, Stock, T

#: A sketch of a call that creates a tensor in the case's dtype on the device.
Create = partial(Args, dtype=OWN, device=DEVICE)
_SHAPE = (2, 3, 2, 37)
_LONG = 2**24 + 37

old_describe(
    *("zeros", "ones", "full", "scalar_tensor", "eye", "tril_indices", "triu_indices"),
    *("empty_strided", "empty_permuted", "arange"),
    without={"layouts": "it has no tensor operand"},
)
old_describe(
    "zero_", without=dict.fromkeys(("double-backward", "forward-over-backward"), "its gradient is a constant")
)


def _of_any_shape(sketch: Callable[[Shape], Args]) -> Movement:
    return Movement(
        typical=[sketch(_SHAPE)],
        edges=[sketch(shape) for shape in (*EMPTY, *RANKS[::2])],
        along={"n": lambda n: sketch((n,))},
    )


def _register_filled(name: str, *value: Any) -> None:
    """`name`, `name_like` and `new_name`, which take `value` after the shape."""
    lengths = {"empty": VIEW}.get(name, KERNEL)
    others: list[dict[str, Any]] = [{"dtype": torch.complex64}, {"device": "cpu"}]
    replace(
        _of_any_shape(lambda shape: Create(shape, *value)),
        arguments=[Args((3, 37), *value, device=DEVICE)],
        errors=[Create((2, -1), *value)],
    ).register(name, lengths=lengths)
    replace(
        _of_any_shape(lambda shape: Args(T(*shape), *value)),
        arguments=[
            *(Args(T(3, 37), *value, **options) for options in others),
            Create(T(3, 37, dtype=torch.float32, host=True), *value),
            Args(T(3, 37, dtype=torch.bool), *value, dtype=OWN),
        ],
        layouts=in_each_format(*value),
        errors=[Args(T(2, 3), *value, memory_format=torch.channels_last)],
        rows=Args(T(7, 37), *value),
    ).register(f"{name}_like", lengths=min(lengths, COMPOSITE, key=len))
    replace(
        _of_any_shape(lambda shape: Args(T(2, 3), shape, *value)),
        arguments=[
            *(Args(T(2), (3, 37), *value, **options) for options in others),
            Create(T(2, dtype=torch.float32, host=True), (3, 37), *value),
        ],
        errors=[Args(T(2), (2, -1), *value)],
    ).register(f"new_{name}", lengths=min(lengths, COMPOSITE, key=len))


for _name in ("empty", "zeros", "ones"):
    _register_filled(_name)
_register_filled("full", NUMBER)
sketched(
    "layouts",
    ["empty"],
    lambda: [
        Create((2, 3, 4, 5), memory_format=torch.channels_last),
        Create((2, 3, 4, 5, 6), memory_format=torch.channels_last_3d),
    ],
)

old_describe("fill", keeps_format=True)
replace(
    _of_any_shape(lambda shape: Args(T(*shape), NUMBER)),
    typical=[Args(T(*_SHAPE), NUMBER), Args(T(5, 37), T())],
    arguments=[Args(T(3, 37), T(host=True)), Args(T(3, 37), T(dtype=torch.uint8)), Args(T(), T())],
    errors=[Args(T(3), T(3))],
    rows=Args(T(7, 37), NUMBER),
).register("fill", lengths=KERNEL)
replace(_of_any_shape(lambda shape: Args(T(*shape))), rows=Args(T(7, 37))).register("zero_", lengths=KERNEL)
Movement([Create(NUMBER)], arguments=[Args(2, device=DEVICE), Args(True, device=DEVICE)]).register(
    "scalar_tensor"
)

_FILLS = {
    "fill": Args(T(67), NUMBER),
    "full": Create((67,), NUMBER),
    "full_like": Args(T(67), NUMBER),
    "new_full": Args(T(2), (67,), NUMBER),
    "scalar_tensor": Create(NUMBER),
}


def _numbers(dtype: torch.dtype) -> Iterator[tuple[str, Any]]:
    """The special values, and numbers of other types or that the dtype must round."""
    for name, values in special_values(dtypes.real_of(dtype)).items():
        for position, value in list(enumerate(values))[:: 1 + len(values) // 6]:
            yield f"{name}#{position}", complex(value, -value) if dtype.is_complex else value
    yield from {"bool": True, "int": 100, "float": 2.7, "small-float": 0.1}.items()
    if dtype.is_signed:
        yield "negative-float", -2.7
    if dtypes.is_inexact(dtype):
        yield "wide-int", 2049 if dtypes.real_of(dtype) == torch.float16 else 2**40 + 2**16 + 1


@calls("values", *_FILLS)
def fill_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    sketches = (_FILLS[op.name].replacing(NUMBER, x).named(f"value={name}") for name, x in _numbers(dtype))
    return Stock(dtype, draw).calls(sketches)


@calls("long", "zeros", "ones", "full", dtypes=[torch.float32])
def long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield Call("n", (_LONG,), *[2.5] * (op.name == "full"), dtype=dtype, device=DEVICE)


_STRIDES = [((2, 3, 5), (1, 10, 2)), ((3, 5), (16, 2)), ((3, 5), (0, 1)), ((4, 4), (1, 1))]
_EDGE_STRIDES = [((), ()), ((0, 3), (5, 1)), (RANK_8, tuple(range(1, 9))), ((65537,), (2,))]

old_describe("empty_strided", function=torch.empty_strided)
for _name, _sketch in {"empty_strided": Create, "new_empty_strided": partial(Args, T(2, 3))}.items():
    Movement(
        typical=[_sketch(*arguments) for arguments in _STRIDES],
        edges=[_sketch(*arguments) for arguments in _EDGE_STRIDES],
        errors=[_sketch((2, 3), (1,)), _sketch((2, -1), (1, 1))],
    ).register_view(_name)

Movement(
    typical=[Create((2, 3, 5, 7), (2, 0, 3, 1)), Create((3, 5), (0, 1))],
    edges=[Create((), ()), Create((0, 3), (1, 0)), Create(RANK_8, (7, 2, 5, 0, 3, 6, 1, 4))],
    errors=[Create((2, 3), (0, 0)), Create((2, 3), (0,)), Create((2, 3), (0, 2))],
).register("empty_permuted")

Movement(
    typical=[Create(13, 19), Create(19, 13), Create(17)],
    edges=[Create(0), Create(0, 3), Create(3, 0), *map(Create, (1, 16, 33, 65, 257))],
    along={"columns": lambda n: Create(2, n), "rows": lambda n: Create(n, 2)},
    arguments=[Args(5, device=DEVICE)],
    errors=[Create(-1), Create(2, -1)],
).register("eye")

Movement(
    typical=[Create(13, 19, 2), Create(19, 13), Create(17, 17, offset=-3)],
    edges=[Create(0, 3), Create(3, 0), *(Create(side, side) for side in (1, 16, 33, 65, 257, 1025))],
    along={"columns": lambda n: Create(2, n, n // 2), "rows": lambda n: Create(n, 2, -(n // 2))},
    arguments=[*(Create(5, 7, offset) for offset in (-9, -5, -4, -1, 1, 6, 7, 9)), Args(5, 7, device=DEVICE)],
    errors=[Create(-1, 3), Create(3, -1)],
).register("tril_indices", "triu_indices", lengths=KERNEL)
