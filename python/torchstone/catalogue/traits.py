"""What is peculiar to an operator, beside its calls and its oracle."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torchstone.catalogue.calls import Call
from torchstone.core.arrays import Array
from torchstone.core.dtypes import Data


@dataclass(frozen=True)
class Traits:
    #: Why the operator is not tested at all.
    excluded: str | None = None
    #: The only device types that it exists on.
    devices: Collection[str] | None = None
    #: The operator whose dtypes it has, where its own OpInfo lists some that it refuses.
    dtypes_of: str | None = None
    #: What to call, where OpInfo wraps the operator in something unwanted such as reseeding.
    function: Callable[..., Any] | None = None
    #: That function turns cuDNN off, so a script that stands in for it must too.
    without_cudnn: bool = False
    #: The in-place form, where OpInfo does not name one.
    inplace: Callable[..., Any] | None = None
    #: Adapts one of OpInfo's samples, for instance by keeping an argument on the host.
    #: None drops a sample that is not a valid call with a defined result.
    adapt_sample: Callable[[Call], Call | None] | None = None
    #: The result depends on the operands' strides, so only the family can choose layouts.
    layout_sensitive: bool = False
    #: Its `out=` is a list of tensors, in which PyTorch's dispatcher refuses lazy conjugates and negations.
    list_out: bool = False
    #: Its family crosses every class of special values with every other.
    elementwise: bool = False
    #: Channels-last operands give a channels-last result.
    keeps_format: bool = False
    #: With a channels-last incoming gradient as well, they also get a channels-last gradient.
    gradient_keeps_format: bool = False
    #: Its float arguments are switches (a matrix norm's order), so a nearby value is not valid.
    fixed_scalars: bool = False
    random: bool = False
    #: Its algorithms are stable only in norm: a small element counts as off by a rounding of the largest.
    normwise: bool = False
    #: GPU libraries take its matrices one at a time and wait for each, so long batches need the GPU alone.
    serial: bool = False
    #: The size of terms that cancel in its derivative of this order, where they dwarf a typical derivative.
    cancelling: Callable[[Call, int], Data | float] | None = None
    #: What else a first backward pass may lose, for some operands, given the call and the incoming gradients.
    gradient_error: Callable[[Call, Sequence[Data]], Mapping[Array, Data]] | None = None
    #: Which combinations take PyTorch's CPU down. A backend that has its kernels is spared them.
    fatal_on_cpu: Callable[[Call], bool] | None = None
    #: Restricts a direction of an operand to those in which the gradient is a derivative (Hermitian ones).
    direction: Callable[[Call, Array, Data], Data] | None = None
    #: The call to differentiate in the place of one whose results have free signs; None if there is none.
    differentiated: Callable[[Call], Call | None] | None = None

    def joined(self, other: "Traits", name: str) -> "Traits":
        """Those of both. If one could overwrite the other, the order of imports would decide."""
        added = {key: value for key, value in vars(other).items() if value not in (None, False)}
        if twice := [key for key in added if getattr(self, key) not in (None, False)]:
            raise ValueError(f"{name} has the trait {twice[0]} already")
        return replace(self, **added)


TRAITS: defaultdict[str, Traits] = defaultdict(Traits)


def describe(traits: Traits, *names: str) -> None:
    """Gives these operators traits beyond those of their family."""
    if traits == Traits():
        raise ValueError("this sets no trait; one that a family has can be taken away only in the family")
    for name in names:
        TRAITS[name] = TRAITS[name].joined(traits, name)
