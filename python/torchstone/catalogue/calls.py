"""One call of an operator, described on the host. A call is one subcase."""

from collections.abc import Callable, Mapping
from enum import Enum, StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch

from torchstone.accuracy.expected import Reference
from torchstone.catalogue import needs
from torchstone.core import ids
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.layouts import PLAIN, Layout
from torchstone.core.literals import literal
from torchstone.core.vocabulary import Capability

if TYPE_CHECKING:
    from torchstone.catalogue.operator import Operator
    from torchstone.catalogue.picking import Factor


class Placeholder(Enum):
    DEVICE = "device"

    def __repr__(self) -> str:
        return self.value


#: In a call's arguments, the device under test.
DEVICE = Placeholder.DEVICE


class Form(StrEnum):
    FUNCTION = "function"
    INPLACE = "inplace"
    OUT = "out"


class Place(StrEnum):
    """What is current while the call is made. Its operands are on the device under test in any case."""

    CURRENT = "current"
    OTHER_DEVICE = "other-device"
    SIDE_STREAM = "side-stream"


class Point(NamedTuple):
    """Where in its operator's space a call lies: the factors of its arguments, and of how they are passed."""

    dtype: torch.dtype
    arguments: Mapping[str, "Factor"]
    passing: Mapping[str, "Factor"]


class Resizable(Protocol):
    """A call that can be made at other sizes, though it lies in no space."""

    @property
    def sizes(self) -> list[int]: ...

    def resized(self, old: int, new: int) -> "Call | None": ...


class Spelling(NamedTuple):
    """Python's own syntax for an operator, such as `x[key] = values`, with arguments of its own."""

    function: Callable[..., Any]
    inplace: Callable[..., Any]
    needs: tuple[Capability, ...] = ()


_FORM_NEEDS = {Form.INPLACE: Capability.INPLACE, Form.OUT: Capability.OUT}
_PLACE_NEEDS = {
    Place.OTHER_DEVICE: (Capability.ACCELERATOR_API, Capability.SEVERAL_DEVICES),
    Place.SIDE_STREAM: (Capability.ACCELERATOR_API, Capability.STREAMS, Capability.INPLACE),
}


class Call:
    """`Call("dim=0", x, dim=0)`: a name that is unique in its case and never changes, then the arguments.

    Tensors are given as `Array`s. One `Array` given twice is one tensor on the device.
    """

    op: "Operator"
    function: Callable[..., Any]
    form = Form.FUNCTION
    place = Place.CURRENT
    point: Point | None = None
    resizable: Resizable | None = None
    #: What to call in the place of the operator's function and forms.
    spelling: Spelling | None = None
    #: The layout of `out=` tensors. Plain ones start empty, for the operator to resize.
    out_layout = PLAIN
    #: Whether `out=` takes a tuple, even of one tensor.
    several_outs = False
    #: False where the signature that these arguments select has no `out=`.
    takes_out = True
    #: How often batched operands are repeated along dimension 0.
    repeats = 1
    #: For a call of a derivative, its kind and the call that it is taken of.
    derived_from: "tuple[str, Call] | None" = None
    #: The positions, among that call's operands, of those that it is taken by.
    differentiated: tuple[int, ...] = ()
    #: For a derivative: the positions of the results that get an incoming gradient.
    seeded: tuple[int, ...] = ()
    #: For a user's kernel: what in `kernels.procedures` surrounds this call with others.
    procedure: Callable[[Any], Any] | None = None

    def __init__(self, label: str, /, *args: Any, **kwargs: Any) -> None:
        self.label = ids.label(label)
        self.layouts: Mapping[Array, Layout] = {}
        self._set_arguments(args, kwargs)

    def _set_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.operands = tuple(dict.fromkeys(x for x in leaves((args, kwargs)) if isinstance(x, Array)))
        #: What is expected of a call that the operator's oracle cannot judge, such as a derivative.
        self.expected: Reference | None = None
        #: The oracle's answer, which all variants with these arguments share.
        self.oracle_cache: dict[Operator, Reference] = {}

    def variant(self, suffix: str, **attributes: Any) -> "Call":
        """The same arguments, passed in another way. Its name is `label@suffix`."""
        call = object.__new__(Call)
        label = f"{self.label}@{ids.label(suffix)}" if suffix else self.label
        vars(call).update(vars(self), **{"label": label} | attributes)
        return call

    def mapped(self, suffix: str, change: Callable[[Any], Any]) -> "Call":
        """A call with `change` applied to every tensor and scalar among the arguments."""
        changed = {operand: change(operand) for operand in self.operands}
        call = self.variant(suffix, layouts={changed[x]: layout for x, layout in self.layouts.items()})
        arguments = self.args, self.kwargs
        call._set_arguments(
            *map_leaves(lambda x: changed[x] if isinstance(x, Array) else change(x), arguments)
        )
        return call

    def without(self, keyword: str) -> "Call":
        call = self.variant("")
        call._set_arguments(self.args, {key: value for key, value in self.kwargs.items() if key != keyword})
        call.layouts = {x: layout for x, layout in self.layouts.items() if x in call.operands}
        return call

    @property
    def origin(self) -> "Call":
        """The call of the operator itself, if this is a derivative of one."""
        return self.derived_from[1].origin if self.derived_from else self

    @property
    def is_first_backward(self) -> bool:
        return self.derived_from == ("backward", self.origin)

    @property
    def forms(self) -> Mapping[str, Callable[..., Any]]:
        """The other ways to make this call."""
        return {"inplace": self.spelling.inplace} if self.spelling else self.op.forms

    def layout_of(self, operand: Array) -> Layout:
        return self.layouts.get(operand, operand.layout)

    @property
    def needs(self) -> set[Capability]:
        """What its layouts, its form and place, its keywords and its operator take of a backend."""
        needed = set().union(*map(needs.of_layout, (self.out_layout, *map(self.layout_of, self.operands))))
        is_complex = any(x.dtype.is_complex for x in self.operands)
        call = self.origin  # a derivative makes the call that it is taken of
        needed.update(needs.of_call(self.op.name, call.function, call.kwargs, is_complex=is_complex))
        if call.form in _FORM_NEEDS:
            needed.add(_FORM_NEEDS[call.form])
        needed.update(_PLACE_NEEDS.get(self.place, ()))
        needed.update(call.spelling.needs if call.spelling else ())
        return needed | {Capability.RANDOM} if self.op.traits.random else needed

    def __repr__(self) -> str:
        if self.derived_from:
            return "{} of {!r}".format(*self.derived_from)

        def shown(x: Any) -> Any:
            if isinstance(x, Array):
                return x.laid_out(self.layout_of(x))
            return getattr(x, "__name__", type(x).__name__) if " at 0x" in repr(x) else x

        args, kwargs = map_leaves(shown, (self.args, self.kwargs))
        parts = [*map(literal, args), *(f"{key}={literal(value)}" for key, value in kwargs.items())]
        if self.form is Form.OUT:
            parts.append(f"out=<{self.out_layout.name}>")
        text = f"{self.op.name}{'_' if self.form is Form.INPLACE else ''}({', '.join(parts)[:600]})"
        return text if self.repeats == 1 else f"{text}, its rows repeated {self.repeats:,} times"
