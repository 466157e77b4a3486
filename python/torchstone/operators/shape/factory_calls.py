"""New tensors that hold one value, a fixed pattern, or nothing yet."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from torchstone.operators import (
    DEVICE,
    SAVES_TIME,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    describe,
    dtypes,
    extra_calls,
    leave_out,
    sizes,
    special_values,
)
from torchstone.operators.shape.movement_family import RANK_8, Kernel, Movement, View, in_each_format
from torchstone.operators.shape.templates import DTYPE, NUMBER, CallTemplate, OperandPool, TensorSpec, on

#: A template of a call that creates a tensor in the case's dtype on the device.
create = partial(CallTemplate, dtype=DTYPE, device=DEVICE)
_SHAPE, _SCALAR = (2, 3, 2, 37), TensorSpec()


def _of_any_shape(template: Callable[[Shape], CallTemplate], **fields: Any) -> Movement:
    edges = [template(shape) for shape in (*sizes.EMPTY, *sizes.RANKS[::2])]
    fields.setdefault("usual", [template(_SHAPE)])
    return Movement(edges=edges, along={"n": lambda n: template((n,))}, **fields)


def _register_filled(name: str, *value: Any, laid_out: Sequence[CallTemplate] = ()) -> None:
    """`name`, `name_like` and `new_name`, which take `value` after the shape."""
    lengths, fewer = (sizes.VIEW, sizes.VIEW) if name == "empty" else (sizes.LENGTHS, sizes.COMPOSITE)
    others: list[dict[str, Any]] = [{"dtype": torch.complex64}, {"device": "cpu"}]
    _of_any_shape(
        lambda shape: create(shape, *value),
        options=[CallTemplate((3, 37), *value, device=DEVICE)],
        laid_out=laid_out,
        invalid=[create((2, -1), *value)],
        lengths=lengths,
    ).register(name)
    _of_any_shape(
        lambda shape: on(shape, *value),
        options=[
            *(on((3, 37), *value, **options) for options in others),
            create(TensorSpec(3, 37, dtype=torch.float32, host=True), *value),
            on(TensorSpec(3, 37, dtype=torch.bool), *value, dtype=DTYPE),
        ],
        laid_out=in_each_format(*value),
        invalid=[on((2, 3), *value, memory_format=torch.channels_last)],
        rows=on((7, 37), *value),
        lengths=fewer,
    ).register(f"{name}_like")
    _of_any_shape(
        lambda shape: on((2, 3), shape, *value),
        options=[
            *(on((2,), (3, 37), *value, **options) for options in others),
            create(TensorSpec(2, dtype=torch.float32, host=True), (3, 37), *value),
        ],
        invalid=[on((2,), (2, -1), *value)],
        lengths=fewer,
    ).register(f"new_{name}")


_FORMATS = {(2, 3, 4, 5): torch.channels_last, (2, 3, 4, 5, 6): torch.channels_last_3d}
_register_filled("empty", laid_out=[create(shape, memory_format=x) for shape, x in _FORMATS.items()])
_register_filled("zeros")
_register_filled("ones")
_register_filled("full", NUMBER)

describe(Traits(keeps_format=True), "fill")
_of_any_shape(
    lambda shape: on(shape, NUMBER),
    usual=[on(_SHAPE, NUMBER), on((5, 37), _SCALAR)],
    options=[on((3, 37), TensorSpec(host=True)), on((3, 37), TensorSpec(dtype=torch.uint8)), on((), _SCALAR)],
    invalid=[on((3,), TensorSpec(3))],
    rows=on((7, 37), NUMBER),
    lengths=sizes.LENGTHS,
).register("fill")

leave_out(Limitation(("double-backward", "forward-over-backward"), "its gradient is a constant"), "zero_")
_of_any_shape(on, rows=on((7, 37)), lengths=sizes.LENGTHS).register("zero_")

_INFERRED = [CallTemplate(number, device=DEVICE) for number in (2, True)]
Movement([create(NUMBER)], options=_INFERRED).register("scalar_tensor")

#: Each takes the fill value.
_FILLS: dict[str, Callable[[Any], CallTemplate]] = {
    "fill": partial(on, (67,)),
    "full": partial(create, (67,)),
    "full_like": partial(on, (67,)),
    "new_full": partial(on, (2,), (67,)),
    "scalar_tensor": create,
}
leave_out(Limitation("values", SAVES_TIME, part="some special fill values"), *_FILLS)
leave_out(Limitation("long", SAVES_TIME, except_in=[torch.float32]), "zeros", "ones", "full")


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


@extra_calls("values", *_FILLS)
def fill_values(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    pool = OperandPool(dtype, draw)
    for name, number in _numbers(dtype):
        yield pool.call(_FILLS[op.name](number).named(f"value={name}"))


@extra_calls("long", "zeros", "ones", "full")
def long(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    value = [2.5] if op.name == "full" else []
    yield Call("n", (2**24 + 37,), *value, dtype=dtype, device=DEVICE)


_STRIDES = [((2, 3, 5), (1, 10, 2)), ((3, 5), (16, 2)), ((3, 5), (0, 1)), ((4, 4), (1, 1))]
_EDGE_STRIDES = [((), ()), ((0, 3), (5, 1)), (RANK_8, tuple(range(1, 9))), ((65537,), (2,))]

describe(Traits(function=torch.empty_strided), "empty_strided")
for _name, _template in {"empty_strided": create, "new_empty_strided": partial(on, (2, 3))}.items():
    View(
        usual=[_template(*arguments) for arguments in _STRIDES],
        edges=[_template(*arguments) for arguments in _EDGE_STRIDES],
        invalid=[_template((2, 3), (1,)), _template((2, -1), (1, 1))],
    ).register(_name)

Movement(
    usual=[create((2, 3, 5, 7), (2, 0, 3, 1)), create((3, 5), (0, 1))],
    edges=[create((), ()), create((0, 3), (1, 0)), create(RANK_8, (7, 2, 5, 0, 3, 6, 1, 4))],
    invalid=[create((2, 3), (0, 0)), create((2, 3), (0,)), create((2, 3), (0, 2))],
).register("empty_permuted")

Movement(
    usual=[create(13, 19), create(19, 13), create(17)],
    edges=[create(0), create(0, 3), create(3, 0), *map(create, (1, 16, 33, 65, 257))],
    along={"columns": lambda n: create(2, n), "rows": lambda n: create(n, 2)},
    options=[CallTemplate(5, device=DEVICE)],
    invalid=[create(-1), create(2, -1)],
).register("eye")

Kernel(
    usual=[create(13, 19, 2), create(19, 13), create(17, 17, offset=-3)],
    edges=[create(0, 3), create(3, 0), *(create(side, side) for side in (1, 16, 33, 65, 257, 1025))],
    along={"columns": lambda n: create(2, n, n // 2), "rows": lambda n: create(n, 2, -(n // 2))},
    options=[*(create(5, 7, k) for k in (-9, -5, -4, -1, 1, 6, 7, 9)), CallTemplate(5, 7, device=DEVICE)],
    invalid=[create(-1, 3), create(3, -1)],
).register("tril_indices", "triu_indices")
