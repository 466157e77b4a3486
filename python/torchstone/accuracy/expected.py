"""What an oracle says about a call's results."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch

from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves
from torchstone.core.dtypes import Data, Values
from torchstone.core.extent import Extent
from torchstone.core.immutable import altered, cached, immutable
from torchstone.core.vocabulary import OracleKind, Symptom


@dataclass(frozen=True)
class Mismatch:
    symptom: Symptom
    message: str
    #: The least and greatest magnitude of the first operand at the wrong elements, if it has their shape.
    magnitudes: tuple[float, float] | None = None
    #: The greatest error of a finite result, as a multiple of its bound, if that is not 0.
    excess: float | None = None
    extent: Extent | None = None

    def at(self, where: str) -> "Mismatch":
        return replace(self, message=where + self.message)


@immutable
class Expected:
    """One tensor. Build it with `exact`, `within`, `within_ulp` or `anything`.

    An element agrees when it lies within `bound` of the true value; a complex one, by the modulus of
    the difference. NaN agrees with any NaN. An infinity agrees where the bound reaches past the dtype's
    range. Where an inexact complex value is not finite, any result that is not finite agrees.
    """

    values: Data
    dtype: torch.dtype
    bound: Data | float = 0.0
    #: Where the bound comes from, for the message of a failure.
    source: str = "exact"
    is_exact: bool = False
    signed_zeros: Data | bool = False
    unspecified: Data | bool = False
    may_overflow: Data | bool = False
    alternatives: tuple["Expected", ...] = ()
    strides: tuple[int, ...] | None = None
    #: The operand whose storage the result shares; by default it shares none.
    aliasing: Array | Literal["maybe"] | None = None
    host: bool = False
    #: The call may also raise, because some releases of PyTorch refuse it.
    may_be_refused: bool = False
    #: The result has this shape, and repeats `values` along each dimension.
    whole: tuple[int, ...] | None = None
    #: A tensor without elements agrees too.
    may_be_empty: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached
    def accepted(self) -> list[object]:
        """Results that were found to agree."""
        return []

    def unspecified_where(self, mask: Values) -> "Expected":
        """PyTorch does not define these elements, so anything agrees."""
        return altered(self, unspecified=np.logical_or(self.unspecified, mask))

    def overflowing_where(self, mask: Values) -> "Expected":
        """An intermediate result may overflow here, so NaN and infinities agree as well."""
        return altered(self, may_overflow=np.logical_or(self.may_overflow, mask))

    def or_else(self, other: "Expected") -> "Expected":
        """Each element may agree with `other` instead."""
        return altered(self, alternatives=(*self.alternatives, other))

    def or_empty(self) -> "Expected":
        return altered(self, may_be_empty=True)

    def or_refused(self) -> "Expected":
        return altered(self, may_be_refused=True)

    def with_signed_zeros(self, mask: Values = True) -> "Expected":
        """Where the true value and the result are both zero, their signs must agree, or need not."""
        return altered(self, signed_zeros=np.asarray(mask, np.bool_))

    def with_strides(self, strides: Sequence[int]) -> "Expected":
        return altered(self, strides=tuple(strides))

    def viewing(self, operand: Array) -> "Expected":
        return altered(self, aliasing=operand)

    def maybe_viewing(self) -> "Expected":
        return altered(self, aliasing="maybe")

    def on_host(self) -> "Expected":
        return altered(self, host=True)


def exact(values: Values, dtype: torch.dtype, *, signed_zeros: bool = True) -> Expected:
    """Exactly these values, after rounding or wrapping into `dtype`."""
    signed = signed_zeros and dtypes.is_inexact(dtype)
    return Expected(dtypes.convert(values, dtype), dtype, is_exact=True, signed_zeros=signed)


def within(values: Values, dtype: torch.dtype, error: Values, source: str) -> Expected:
    """A result computed to within `error` of `values`, and then rounded once into an inexact `dtype`."""
    values = np.asarray(values)
    rounding = 0.75 if dtype.is_complex else 0.5  # both parts round: √2 / 2, rounded up
    spacing = dtypes.ulp(np.abs(values) + error, dtype)
    bound = error + np.maximum(rounding * spacing, math.ulp(0.0))  # half the least double is 0
    if values.dtype in (np.float64, np.complex128) and dtypes.real_of(dtype) == torch.float64:
        # The oracle has rounded too, so the least error can put the two on neighbouring numbers.
        bound = np.where(np.greater(error, 0), np.maximum(bound, 2 * rounding * spacing), bound)
    return Expected(values, dtype, bound, source)


def within_ulp(values: Values, dtype: torch.dtype, ulps: Values, source: str) -> Expected:
    """A result at most `ulps` units in the last place from the true `values`, its rounding included."""
    values = np.asarray(values)
    return Expected(values, dtype, ulps * dtypes.ulp(values, dtype), source)


def anything(shape: Sequence[int], dtype: torch.dtype) -> Expected:
    """A tensor of this shape and dtype, whatever it holds."""
    return Expected(np.broadcast_to(np.zeros((), dtypes.numpy_type(dtype)), shape), dtype, unspecified=True)


@immutable
class Satisfies:
    """Results that are not unique, judged by their defining property.

    They are first compared with `template`. If that agrees, `check` gets them as `Array`s, one argument
    for each item of a tuple, and yields a `check_true` or an `check_close` for each property.
    """

    template: Any
    check: Callable[..., Iterable[Mismatch | None]]


@dataclass(frozen=True)
class Raises:
    """The call is invalid and must raise."""

    #: PyTorch does not define the call, and a backend may. Only a crash or a hang is wrong then.
    may_return: bool = False


@dataclass(frozen=True)
class Unverifiable:
    """Nothing independent says what the call gives."""

    reason: str


@immutable
class Reference:
    """All that is expected of a call. An oracle that needs no other field returns `result` alone."""

    #: `Expected`s, Python values and `Satisfies`, nested as the results are; or `Raises`, or `Unverifiable`.
    result: Any
    kind: OracleKind = OracleKind.INDEPENDENT
    #: Operands that the call changes by design, and what they hold afterwards.
    updates: dict[Array, Expected | Satisfies] = field(default_factory=dict)
    #: Values from the CPU were confirmed by finite differences, so they can judge the CPU itself.
    confirmed: bool = False

    @cached
    def outputs(self) -> list[Any]:
        """The leaves of the result, with templates in the place of properties."""
        return [self.result] if isinstance(self.result, Expected) else _outputs(self.result)

    @property
    def has_several_results(self) -> bool:
        """Whether the call returns a tuple or list, even of one tensor."""
        result = self.result.template if isinstance(self.result, Satisfies) else self.result
        return isinstance(result, list | tuple)


def _outputs(tree: Any) -> list[Any]:
    found = []
    for leaf in leaves(tree):
        found += _outputs(leaf.template) if isinstance(leaf, Satisfies) else [leaf]
    return found
