"""Where operator families declare their calls and their peculiarities.

A name is that of an OpInfo. Without a variant (`div`) it stands for all variants.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import torch

from torchstone.arrays import Array
from torchstone.cases.calls import Call
from torchstone.cases.draw import Draw
from torchstone.dtypes import Data

if TYPE_CHECKING:
    from torchstone.cases.catalogue import Operator

Generator = Callable[["Operator", torch.dtype, Draw], Iterable[Call]]

#: What a family can supply. docs/extending.md says what belongs in each.
Axis = Literal[
    "typical", "values", "every-value", "sizes", "arguments", "layouts",
    "errors", "bounds", "overlap", "long-lists", "batched", "long",
]  # fmt: skip


@dataclass(frozen=True)
class Source:
    generate: Generator
    dtypes: Collection[torch.dtype] | None
    variants: bool = True

    def covers(self, dtype: torch.dtype) -> bool:
        return self.dtypes is None or dtype in self.dtypes


@dataclass(frozen=True)
class Traits:
    #: Why the operator is not tested at all.
    excluded: str | None = None
    #: The only device types that it exists on.
    devices: Collection[str] | None = None
    #: The operator whose dtypes it has, where its own OpInfo lists some that it refuses.
    dtypes_of: str | None = None
    #: Axes (`layouts`) and forms (`method`, `inplace`, `out`) that cannot apply, each with the reason.
    without: Mapping[str, str] = field(default_factory=dict)
    #: Axes that can apply only in some of its dtypes.
    only: Mapping[str, Collection[torch.dtype]] = field(default_factory=dict)
    #: What to call, where OpInfo wraps the operator in something unwanted such as reseeding.
    function: Callable[..., Any] | None = None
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
    #: The size of terms that cancel in its derivative of this order, where they dwarf a typical derivative.
    cancelling: Callable[[Call, int], Data | float] | None = None
    #: Restricts a direction of an operand to those in which the gradient is a derivative (Hermitian ones).
    direction: Callable[[Call, Array, Data], Data] | None = None
    #: The call to differentiate in the place of one whose results have free signs; None if there is none.
    differentiated: Callable[[Call], Call | None] | None = None


SOURCES: defaultdict[tuple[str, str], list[Source]] = defaultdict(list)
TRAITS: defaultdict[str, dict[str, Any]] = defaultdict(dict)


def calls(
    axis: Axis, *names: str, dtypes: Collection[torch.dtype] | None = None, variants: bool = True
) -> Callable[[Generator], Generator]:
    """Register a generator of calls for these operators, in all their dtypes or only in `dtypes`.

    With `variants=False`, `var` stands for that OpInfo alone and not for `var.unbiased`.
    """

    def register(generate: Generator) -> Generator:
        for name in names:
            SOURCES[name, axis].append(Source(generate, dtypes, variants))
        return generate

    return register


def describe(*names: str, **traits: Any) -> None:
    """Set fields of these operators' `Traits`."""
    for name in names:
        tables = {
            key: TRAITS[name].get(key, {}) | traits[key] for key in ("without", "only") if key in traits
        }
        TRAITS[name] |= traits | tables
