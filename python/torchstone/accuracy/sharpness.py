"""Whether a reference can fail: it must reject zeros, twice the truth, and the truth moved by one place.

A subcase whose reference does not is *blunt*. It is compared like any other, but a pass shows little, so it
is counted as unverified. `checks/bounds.py` checks this module's answers on the whole catalogue.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.compare import wrong_elements
from torchstone.accuracy.expected import Expected, Reference, Satisfies
from torchstone.core import dtypes, float_errors, numerics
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
    return np.zeros_like(truth) if np.count_nonzero(truth) else np.ones_like(truth)


def _twice(truth: Data) -> Data:
    return truth + truth


def _moved(truth: Data) -> Data:
    flat = truth.ravel()
    return np.concatenate((flat[-1:], flat[:-1])).reshape(truth.shape)


Spoil = Callable[[Data], Data]
_SPOILS: tuple[Spoil, ...] = (_zeros, _twice, _moved)
#: Why each wrong result passes, or None if it fails. One that equals the truth has no entry.
Trials = dict[Spoil, Why | None]
#: Where, as a share of the size, to look for elements that settle the matter.
_PLACES = (0.5, 0.0, 0.83, 0.29, 0.67, 0.11, 0.97, 0.41)


def bluntness(reference: Reference, satisfied: Mapping[Satisfies, Any], random: bool) -> Blunt | None:
    """None if the reference is sharp. A property has no one truth, so `satisfied` has results that met it.

    Each result must be sharp by itself, since a kernel may get just one wrong. But what PyTorch leaves open
    in one result, such as a workspace, does not count if another result shows the same mistake.
    """
    memo = vars(reference)  # all variants of a call share its reference
    if "bluntness" not in memo:
        wanted = judged(reference)
        memo["bluntness"] = None if all(map(_plainly_sharp, wanted)) else _examine(wanted, satisfied, random)
    return memo["bluntness"]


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


def _anywhere(mask: Data | bool) -> bool:
    return mask is not False and (mask is True or bool(np.count_nonzero(mask)))


def _plainly_sharp(want: Any) -> bool:
    """The common case: the result is exact, or its middle element alone rules out every wrong one."""
    if not isinstance(want, Expected):
        return not isinstance(want, Satisfies)
    values = want.values
    if want.alternatives or not values.size:
        return not values.size
    if want.is_exact and not numerics.declared.get().flush_to_zero:
        return not _anywhere(want.unspecified) and not _anywhere(want.may_overflow)
    _, most, eps, tiny = _limits(want.dtype)
    index = values.size // 2
    value, before = values.item(index), values.item(index - 1) if index else 0
    both = abs(value.real) + abs(value.imag) + abs(before.real) + abs(before.imag)
    if not eps or not both <= most or _at(want.unspecified, want, index):
        return False
    return min(abs(value), abs(value - before)) > 2 * (_at(want.bound, want, index) + 3 * eps * both + tiny)


@cache
def _limits(dtype: torch.dtype) -> tuple[float, float, float, float]:
    """The range of values that can be doubled, and the relative and absolute error of storing one."""
    if dtypes.is_inexact(dtype):
        form = dtypes.format_of(dtype)
        return -form.max / 4, form.max / 4, form.eps, form.tiny
    least, most = dtypes.range_of(dtype)
    return least // 2, most // 2, 0, 0


def _at(data: Any, want: Expected, index: int) -> Any:
    if not isinstance(data, np.ndarray):
        return data
    shape = want.values.shape
    return (data if data.shape == shape else np.broadcast_to(data, shape)).item(index)


def _plain_failures(want: Expected) -> Trials:
    """The wrong results that one of a few elements shows to fail, which saves a pass over them all."""
    values = want.values
    found: Trials = {}
    size, wanted = values.size, 3 if values.size > 1 else 2
    least, most, eps, tiny = _limits(want.dtype)

    def is_modest(x: Any) -> bool:
        return least <= x.real <= most and least <= x.imag <= most and (eps > 0 or x == int(x))

    def rules_out(each: Expected, index: int, wrong: Any) -> bool:
        true = _at(each.values, want, index)
        if is_modest(true):
            # Wrong results are rounded and may be flushed, and a complex one may be judged by parts.
            margin = _at(each.bound, want, index) + eps * (abs(true) + abs(wrong)) + tiny
            far = abs(wrong - true) > 2 * margin
        else:
            far = bool(eps) and (true != true or math.inf in (abs(true.real), abs(true.imag)))
        if not far or _at(each.unspecified, want, index):
            return False
        return not each.alternatives or all(rules_out(other, index, wrong) for other in each.alternatives)

    for place in _PLACES[:size]:
        index = int(place * size)
        value, before = values.item(index), values.item(index - 1)
        if _zeros not in found and value and rules_out(want, index, 0):
            found[_zeros] = None
        if _twice not in found and is_modest(value) and rules_out(want, index, 2 * value):
            found[_twice] = None
        if _moved not in found and size > 1 and is_modest(before) and rules_out(want, index, before):
            found[_moved] = None
        if len(found) == wanted:
            break
    return found


def _examine(wanted: list[Any], satisfied: Mapping[Satisfies, Any], random: bool) -> Blunt | None:
    trials = [
        _try_property(want, satisfied[want], random) if isinstance(want, Satisfies) else _try_values(want)
        for want in wanted
    ]
    if not any(any(found.values()) for found in trials):
        return None
    reasons, lost = set[Why](), 0
    for want, found in zip(wanted, trials, strict=True):
        if wide := {why for why in found.values() if why and why.is_in_bound}:
            reasons |= wide
            lost += len(list(leaves(want.template))) if isinstance(want, Satisfies) else 1
    for spoil in _SPOILS:
        outcomes = [found[spoil] for found in trials if spoil in found]
        if None not in outcomes:
            reasons.update(filter(None, outcomes))
    return next((Blunt(why, lost) for why in Why if why in reasons), None)


def _spoiled(spoil: Spoil, truth: Data, dtype: torch.dtype) -> Data:
    return dtypes.convert(spoil(truth), dtype) if spoil is _twice else spoil(truth)


def _differing(wrong: Data, truth: Data) -> Data:
    return (wrong != truth) & ~((wrong != wrong) & (truth != truth))


def _passes(wrong: Data, want: Expected) -> bool:
    return not wrong_elements(Array(wrong, want.dtype), want).any()


def _try_values(want: Any) -> Trials:
    if not isinstance(want, Expected) or not want.values.size:
        return {}
    if want.unspecified is True:
        return dict.fromkeys(_SPOILS, Why.UNSPECIFIED)
    found = _plain_failures(want)
    untried = [x for x in _SPOILS if x not in found and (x is not _moved or want.values.size > 1)]
    if not untried:
        return found
    judged = np.logical_not(want.unspecified)
    if not np.count_nonzero(judged):
        return dict.fromkeys(_SPOILS, Why.UNSPECIFIED)
    with float_errors.ignoring():
        truth = want.values if want.is_exact else dtypes.convert(want.values, want.dtype)
        numbers = truth == truth
        for spoil in untried:
            wrong = spoil(truth)
            differing = (wrong != truth) & (numbers | (wrong == wrong))
            if not np.count_nonzero(differing):
                continue
            shown = differing & judged
            if not np.count_nonzero(shown):
                found[spoil] = Why.UNSPECIFIED if (np.isfinite(truth) & judged).any() else Why.NOT_FINITE
            elif not want.alternatives and (shown & ~numbers & np.isfinite(wrong)).any():
                found[spoil] = None  # a number for a NaN
            else:
                wrong = _spoiled(spoil, truth, want.dtype)
                found[spoil] = _why(spoil, wrong, shown, truth, want) if _passes(wrong, want) else None
    return found


def _why(spoil: Spoil, wrong: Data, shown: Data, truth: Data, want: Expected) -> Why:
    """Which allowance lets `wrong` pass, though it differs from the truth in the elements `shown`."""
    if want.alternatives and not _passes(wrong, replace(want, alternatives=())):
        return Why.NOT_UNIQUE
    if not np.isfinite(wrong[shown]).any():
        return Why.OVERFLOWS
    if spoil is _moved:
        return Why.ALIKE
    tiny = dtypes.format_of(want.dtype).tiny if dtypes.is_inexact(want.dtype) else 0
    return Why.UNDERFLOWS if 0 < np.abs(truth[shown]).max() <= 4 * tiny else Why.CANCELS


@np.errstate(all="ignore")
def _try_property(want: Satisfies, results: Any, random: bool) -> Trials:
    """All the results are spoiled together, since each try costs as much as the subcase's own check."""
    found: Trials = {}
    for template in leaves(want.template):
        if isinstance(template, Expected) and template.unspecified is not True and template.values.size:
            found |= _plain_failures(template)
    if len(found) == len(_SPOILS):
        return found
    right = _arrays(results)
    # A choice among exact values has no bound to be too wide, and an order may be free, as eigenvalues' is.
    rounded = any(
        isinstance(x, Expected) and dtypes.is_inexact(x.dtype) and not x.is_exact
        for x in leaves(want.template)
    )
    for spoil in (x for x in reversed(_SPOILS) if x not in found):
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
