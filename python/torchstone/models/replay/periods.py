"""Chooses a small call, whose operands and results a recorded call is to repeat."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from torchstone.models.replay.aten_calls import AtenCall, TensorSpec
from torchstone.models.replay.costs import MOST_WORK, oracle_work
from torchstone.models.replay.independent_dims import Labels, Rule

#: Primes, so that no tile, row or index that wraps at a power of two meets the same values.
_PERIODS = (61, 31, 17, 13, 11, 7, 5, 3)
#: For an oracle that would otherwise need too much memory, so that the call can keep its size.
_LAST_RESORTS = (2, 1)
#: Periods are shortened while the oracle's work is more than this.
_USUAL_WORK = 2**16


class Period(NamedTuple):
    call: AtenCall
    #: For each of its operands, that of the whole call.
    wholes: dict[TensorSpec, TensorSpec]
    #: Nothing repeats.
    is_whole: bool


def _sizes_of(call: AtenCall, key: TensorSpec | str) -> Any:
    return key.shape if isinstance(key, TensorSpec) else call.named[key]


def _labelled(call: AtenCall, rule: Rule | None) -> dict[TensorSpec | str, Labels]:
    """Nothing, if a tensor has two roles that label it differently, as in `x @ x`."""
    found: dict[TensorSpec | str, Labels] = {}
    for key, labels in rule(call) if rule else ():
        if found.setdefault(key, list(labels)) != list(labels):
            return {}
    return found


def period_of(call: AtenCall, rule: Rule | None) -> Period:
    labelled = _labelled(call, rule)
    #: A dimension may be a multiple of its label's size, as the heads of queries are of those of keys.
    sizes: dict[Hashable, int] = {}
    for key, labels in labelled.items():
        for label, size in zip(labels, _sizes_of(call, key), strict=True):
            if label is not None and size > 1:
                sizes[label] = min(size, sizes.get(label, size))

    def with_periods(periods: Mapping[Hashable, int]) -> Period:
        def shortened(key: TensorSpec | str) -> list[int]:
            whole = _sizes_of(call, key)
            pairs = zip(labelled.get(key, [None] * len(whole)), whole, strict=True)
            return [n // sizes[x] * periods[x] if x in sizes and n > 1 else n for x, n in pairs]

        small = {x: x.with_shape(tuple(shortened(x))) for x in call.tensors}
        made = call.changed(lambda name, x: shortened(name) if name in labelled else x).with_tensors(small)
        return Period(made, {part: whole for whole, part in small.items()}, periods == sizes)

    periods = dict(sizes)
    period = with_periods(periods)
    for ladder, budget in ((_PERIODS, _USUAL_WORK), (_LAST_RESORTS, MOST_WORK)):
        while oracle_work(period.call) > budget:
            # A period that divides a size would hide a mistake of a whole row.
            shorter = {
                label: next((n for n in ladder if n < now and (n < 5 or sizes[label] % n)), None)
                for label, now in periods.items()
            }
            if not (options := {label: n for label, n in shorter.items() if n}):
                break
            longest = max(periods[label] for label in options)
            periods |= {label: n for label, n in options.items() if periods[label] == longest}
            period = with_periods(periods)
    return period
