"""The format of a recording: a model's distinct ATen calls, without its data. It imports no torch."""

import msgspec

FORMAT = 1


class Tensor(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag="tensor"):
    dtype: str
    shape: tuple[int, ...]
    #: Absent for a contiguous tensor.
    strides: tuple[int, ...] | None = None
    #: Its offset in its storage modulo 64 elements, which decides its alignment.
    offset: int = 0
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

    name: str


class Complex(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="complex"):
    real: float
    imag: float


Leaf = None | bool | int | float | str | Tensor | Constant | Complex
Argument = Leaf | tuple[Leaf, ...]


class RecordedCall(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    #: As the dispatcher names it: `aten::add.Tensor`, or `aten::mm` for a default overload.
    op: str
    args: tuple[Argument, ...] = ()
    kwargs: dict[str, Argument] = {}
    #: How often it was made.
    count: int = 1
    #: Each device has kernels of its own for this operator, so its backward pass is noted here, not as calls.
    backward: bool = False


class Recording(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The distinct ATen calls of a model, in the order in which each was first made."""

    format: int
    #: Part of the ids of its cases.
    name: str
    description: str
    #: The release of torch, and the type of device, on which it was recorded.
    torch: str
    device: str
    calls: tuple[RecordedCall, ...]
