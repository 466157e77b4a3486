"""The format of a recording: a model's distinct ATen calls, without its data. It imports no torch."""

from typing import Annotated

import msgspec
from msgspec import Meta

FORMAT = 1

MOST_BYTES, MOST_CALLS = 32 * 2**20, 20_000
MOST_RANK = 16
#: Of a tensor, and of the storage that its strides span.
MOST_ELEMENTS = 2**40
#: Of a list, such as the parameters that an optimizer passes to one call.
MOST_ITEMS = 8192
MOST_ARGUMENTS, MOST_CHARACTERS = 32, 64
ALIGNMENT = 64

NAME = r"[A-Za-z0-9][A-Za-z0-9_.+-]*"
OVERLOAD = r"aten::[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)?"
DTYPES = (
    "bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64",
    "float16", "bfloat16", "float32", "float64", "complex32", "complex64", "complex128",
    "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
)  # fmt: skip
INDEX_DTYPES = ("int32", "int64")
CONSTANTS = (
    *DTYPES, "strided", "contiguous_format", "preserve_format", "channels_last", "channels_last_3d",
    "device", "cpu", "inf", "-inf", "nan",
)  # fmt: skip

Word = Annotated[str, Meta(max_length=MOST_CHARACTERS)]
Extents = Annotated[tuple[Annotated[int, Meta(ge=0, le=MOST_ELEMENTS)], ...], Meta(max_length=MOST_RANK)]


class Tensor(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag="tensor"):
    dtype: Annotated[str, Meta(extra_json_schema={"enum": list(DTYPES)})]
    shape: Extents
    #: Absent for a contiguous tensor.
    strides: Extents | None = None
    #: Its offset in its storage modulo 64 elements, which decides its alignment.
    offset: Annotated[int, Meta(ge=0, lt=ALIGNMENT)] = 0
    #: It was on the CPU, in a call on another device.
    host: bool = False
    #: The least and the greatest element of a tensor of indices, if it had values.
    range: tuple[int, int] | None = None
    #: It is the very tensor that has this position among the call's tensors, from 0, as in `x * x`.
    same_as: int | None = None
    #: In a call with `backward`, its gradient was taken.
    requires_grad: bool = False


class Constant(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="constant"):
    """A dtype, layout or memory format by its name in `torch`; or `device`, `cpu`, `inf`, `-inf` or `nan`."""

    name: Annotated[str, Meta(extra_json_schema={"enum": list(CONSTANTS)})]


class Complex(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="complex"):
    real: float
    imag: float


Leaf = None | bool | int | float | Word | Tensor | Constant | Complex
Argument = Leaf | Annotated[tuple[Leaf, ...], Meta(max_length=MOST_ITEMS)]


class RecordedCall(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    #: As the dispatcher names it: `aten::add.Tensor`, or `aten::mm` for a default overload.
    op: Annotated[str, Meta(max_length=2 * MOST_CHARACTERS, extra_json_schema={"pattern": f"^{OVERLOAD}$"})]
    args: Annotated[tuple[Argument, ...], Meta(max_length=MOST_ARGUMENTS)] = ()
    kwargs: Annotated[dict[str, Argument], Meta(max_length=MOST_ARGUMENTS)] = {}
    #: How often it was made.
    count: Annotated[int, Meta(ge=1)] = 1
    #: Each device has kernels of its own for this operator, so its backward pass is noted here, not as calls.
    backward: bool = False


class Recording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The distinct ATen calls of a model, in the order in which each was first made."""

    format: int
    #: Part of the ids of its cases.
    name: Annotated[Word, Meta(extra_json_schema={"pattern": f"^{NAME}$"})]
    description: Annotated[str, Meta(max_length=1000)]
    #: The release of torch, and the type of device, on which it was recorded.
    torch: Word
    device: Word
    calls: Annotated[tuple[RecordedCall, ...], Meta(min_length=1, max_length=MOST_CALLS)]


def leaves(call: RecordedCall) -> list[Leaf]:
    """Its arguments and the items of its lists, positional ones first. `same_as` counts in this order."""
    arguments = (*call.args, *call.kwargs.values())
    return [leaf for x in arguments for leaf in (x if isinstance(x, tuple) else (x,))]
