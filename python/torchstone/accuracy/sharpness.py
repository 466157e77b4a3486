"""Whether a reference can fail: it must reject zeros, twice the truth, and the truth moved by one place.

A subcase whose reference does not is *blunt*. It is compared like any other, but a pass shows little, so it
is counted as unverified. `checks/bounds.py` checks this module's answers on the whole catalogue.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from torchstone.accuracy.compare import wrong_elements
from torchstone.accuracy.expected import Expected, Reference, Satisfies
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.dtypes import Data


class Why(StrEnum):
    """Why a wrong result would pass. Where several reasons hold, the first is given."""

    CANCELS = "the result is smaller than its error bound: terms cancel, or the problem is ill-conditioned"
    LOOSE_PROPERTY = "the property that defines the result is too ill-conditioned to fix its size"
    UNDERFLOWS = "the result is so near zero that underflow may take all of it"
    ALIKE = "the result's elements differ by less than their error bound, so their order is not checked"
    RANDOM = "the values are random, so others would be as right"
    OVERFLOWS = "an intermediate result may overflow, so an infinity or NaN passes too"
    NOT_UNIQUE = "PyTorch allows more than one result"
    NOT_FINITE = "only the NaN and infinities in the result are judged"
    UNSPECIFIED = "PyTorch leaves the values unspecified: uninitialised, outside the domain, or out of range"

    @property
    def is_in_bound(self) -> bool:
        """The bound is too wide for a result that is specified. Otherwise all that is asked was checked."""
        return self in (Why.CANCELS, Why.LOOSE_PROPERTY, Why.UNDERFLOWS, Why.ALIKE)


@dataclass(frozen=True)
class Blunt:
    why: Why
    #: How many of the compared results count for nothing. Those of `empty` still verify shape and dtype.
    results: int


def _zeros(truth: Data) -> Data:
    """Ones where zeros are the truth, or any bound would do for them."""
    return np.zeros_like(truth) if truth.any() else np.ones_like(truth)


def _twice(truth: Data) -> Data:
    return truth + truth


def _moved(truth: Data) -> Data:
    flat = truth.ravel()
    return np.concatenate((flat[-1:], flat[:-1])).reshape(truth.shape)


Spoil = Callable[[Data], Data]
_SPOILS: tuple[Spoil, ...] = (_zeros, _twice, _moved)
#: Why each wrong result passes, or None if it fails. One that equals the truth has no entry.
Trials = dict[Spoil, Why | None]
_ALL_FAIL: Trials = dict.fromkeys(_SPOILS)
#: Where, as a share of the size, to look for one element that settles the matter.
_PLACES = (0.5, 0.0, 0.83, 0.29, 0.67, 0.11, 0.97, 0.41)

_known: WeakKeyDictionary[Reference, Blunt | None] = WeakKeyDictionary()


def bluntness(reference: Reference, satisfied: Mapping[Satisfies, Any], random: bool) -> Blunt | None:
    """None if the reference is sharp. A property has no one truth, so `satisfied` has results that met it.

    Each result must be sharp by itself, since a kernel may get just one wrong. But what PyTorch leaves open
    in one result, such as a workspace, does not count if another result shows the same mistake.
    """
    if reference not in _known:
        wanted = judged(reference)
        _known[reference] = None if all(map(_plainly_sharp, wanted)) else _examine(wanted, satisfied, random)
    return _known[reference]


def judged(reference: Reference) -> list[Any]:
    """What is expected of each result and updated operand, less results that just return such an operand."""
    if not reference.updates:
        return list(leaves(reference.result))
    own = (
        x
        for x in leaves(reference.result)
        if not (isinstance(x, Expected) and x.aliasing in reference.updates and x.unspecified is True)
    )
    return [*own, *reference.updates.values()]


def _plainly_sharp(want: Any) -> bool:
    """The common case, settled without a pass over the values. False only means that it takes one."""
    if isinstance(want, Satisfies):
        return any(isinstance(x, Expected) and _has_witness(x) for x in leaves(want.template))
    if not isinstance(want, Expected):
        return True
    if want.is_exact and want.unspecified is False and want.may_overflow is False and not want.alternatives:
        return not numerics.declared.get().flush_to_zero or _has_witness(want)
    return not want.values.size or _has_witness(want)


def _has_witness(want: Expected) -> bool:
    """Whether one of a few elements is far outside its bound in every wrong result."""
    values = want.values
    if want.alternatives or not values.size or not dtypes.is_inexact(want.dtype):
        return False
    form, size = dtypes.format_of(want.dtype), values.size

    def at(data: Any, index: int) -> Any:
        if not isinstance(data, np.ndarray):
            return data
        return (data if data.shape == values.shape else np.broadcast_to(data, values.shape)).item(index)

    for place in _PLACES[:size]:
        index = int(place * size)
        value, before = values.item(index), values.item(index - 1) if size > 1 else 0
        # The sum of the parts, since the modulus of a Python complex number raises when it overflows.
        both = abs(value.real) + abs(value.imag) + abs(before.real) + abs(before.imag)
        if both < form.max / 4:
            # The wrong results are rounded and may be flushed, and a complex one may be judged by parts.
            margin = 2 * (at(want.bound, index) + form.eps * both + form.tiny)
            if abs(value) > margin and abs(value - before) > margin and not at(want.unspecified, index):
                return True
    return False


def _examine(wanted: list[Any], satisfied: Mapping[Satisfies, Any], random: bool) -> Blunt | None:
    trials, reasons, lost = list[Trials](), set[Why](), 0
    with np.errstate(all="ignore"):
        for want in wanted:
            if isinstance(want, Satisfies):
                found = _ALL_FAIL if _plainly_sharp(want) else _try_property(want, satisfied[want], random)
            else:
                found = _try_values(want) if isinstance(want, Expected) else {}
            trials.append(found)
            if wide := {why for why in found.values() if why and why.is_in_bound}:
                reasons |= wide
                lost += len(list(leaves(want.template))) if isinstance(want, Satisfies) else 1
    for spoil in _SPOILS:
        outcomes = [found[spoil] for found in trials if spoil in found]
        if None not in outcomes:
            reasons.update(filter(None, outcomes))
    return next((Blunt(why, lost) for why in Why if why in reasons), None)


def _spoiled(spoil: Spoil, truth: Data, dtype: torch.dtype) -> Data:
    return dtypes.convert(spoil(truth), dtype)


def _differing(wrong: Data, truth: Data) -> Data:
    return (wrong != truth) & ~((wrong != wrong) & (truth != truth))


def _passes(wrong: Data, want: Expected) -> bool:
    return not wrong_elements(Array(wrong, want.dtype), want).any()


def _try_values(want: Expected) -> Trials:
    if not want.values.size:
        return {}
    if want.unspecified is not False and np.all(want.unspecified):
        return dict.fromkeys(_SPOILS, Why.UNSPECIFIED)
    if _has_witness(want):
        return _ALL_FAIL if want.values.size > 1 else dict.fromkeys((_zeros, _twice))
    truth, found = dtypes.convert(want.values, want.dtype), Trials()
    for spoil in _SPOILS:
        wrong = _spoiled(spoil, truth, want.dtype)
        if (differing := _differing(wrong, truth)).any():
            found[spoil] = _why(spoil, wrong, differing, truth, want) if _passes(wrong, want) else None
    return found


def _why(spoil: Spoil, wrong: Data, differing: Data, truth: Data, want: Expected) -> Why:
    """Takes away the allowances one at a time, to find that which lets `wrong` pass."""
    judged = ~np.broadcast_to(want.unspecified, truth.shape)
    shown = differing & judged
    if not shown.any():
        return Why.UNSPECIFIED if np.isfinite(truth[judged]).any() else Why.NOT_FINITE
    if want.alternatives and not _passes(wrong, replace(want, alternatives=())):
        return Why.NOT_UNIQUE
    if not np.isfinite(wrong[shown]).any():
        return Why.OVERFLOWS
    if spoil is _moved:
        return Why.ALIKE
    tiny = dtypes.format_of(want.dtype).tiny if dtypes.is_inexact(want.dtype) else 0
    return Why.UNDERFLOWS if 0 < np.abs(truth[shown]).max() <= 4 * tiny else Why.CANCELS


def _try_property(want: Satisfies, results: Any, random: bool) -> Trials:
    """All the results are spoiled together, since each try costs as much as the subcase's own check."""
    right = _arrays(results)
    # A choice among exact values has no bound to be too wide, and an order may be free, as eigenvalues' is.
    rounded = any(
        isinstance(x, Expected) and dtypes.is_inexact(x.dtype) and not x.is_exact
        for x in leaves(want.template)
    )
    found = Trials()
    for spoil in reversed(_SPOILS):
        wrong = map_leaves(partial(_spoiled_result, spoil), results)
        if not any(_differing(a.data, b.data).any() for a, b in zip(_arrays(wrong), right, strict=True)):
            continue
        if any(_objections(want, wrong)):
            found[spoil] = None
        elif random:  # nothing that the others could show would change the reason
            return found | {spoil: Why.RANDOM}
        elif not all(np.isfinite(x.data).all() for x in right):
            found[spoil] = Why.NOT_FINITE
        else:
            found[spoil] = Why.LOOSE_PROPERTY if rounded and spoil is not _moved else Why.NOT_UNIQUE
    return found


def _arrays(results: Any) -> list[Array]:
    return [x for x in leaves(results) if isinstance(x, Array)]


def _spoiled_result(spoil: Spoil, x: Any) -> Any:
    return Array(_spoiled(spoil, x.data, x.dtype), x.dtype) if isinstance(x, Array) else x


def _objections(want: Satisfies, wrong: Any) -> Iterator[object]:
    for got, template in zip(leaves(wrong), leaves(want.template), strict=True):
        if isinstance(template, Expected) and template.unspecified is not True:
            yield not _passes(got.data, template)
    try:
        yield from want.check(*(wrong if isinstance(wrong, list | tuple) else [wrong]))
    except Exception:  # such a result would not pass either; `checks/bounds.py` reports the exception
        yield True
