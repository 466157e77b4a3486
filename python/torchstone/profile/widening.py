"""The entries of one profile that admit something which another's do not."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

import msgspec

from torchstone.core import ids
from torchstone.core.extent import Extent
from torchstone.profile.model import Exclusion, Profile, Tolerance, Waiver
from torchstone.profile.waivers import Limits

_Names = frozenset[str] | None


def _names(names: Collection[str] | None) -> _Names:
    return None if names is None else frozenset(names)


def _inside(new: _Names, old: _Names) -> bool:
    """None names everything."""
    return old is None or (new is not None and new <= old)


def wider_exclusions(old: Profile, new: Profile) -> Iterator[Exclusion]:
    def scope(x: Exclusion) -> tuple[_Names, ...]:
        return tuple(map(_names, ([x.suite] if x.suite else None, x.tests, x.operators, x.dtypes)))

    known = defaultdict(set)
    for x in old.exclusions:
        own = scope(x)
        for operator in x.operators or [None]:
            known[x.test_class, operator].add(own)
    for x in new.exclusions:
        own = scope(x)
        groups = [known[x.test_class, operator] for operator in (*(x.operators or ())[:1], None)]
        if own not in groups[0] and not any(all(map(_inside, own, y)) for group in groups for y in group):
            yield x


def wider_tolerances(old: Profile, new: Profile) -> Iterator[Tolerance]:
    factors: defaultdict[str, dict[_Names, float]] = defaultdict(dict)
    for x in old.tolerances:
        dtypes = _names(x.dtypes)
        for name in x.operators:
            factors[name][dtypes] = max(x.factor, factors[name].get(dtypes, 0))
    for x in new.tolerances:
        dtypes = _names(x.dtypes)
        if not all(
            any(factor >= x.factor and _inside(dtypes, own) for own, factor in factors[name].items())
            for name in x.operators
        ):
            yield x


def wider_waivers(old: Profile, new: Profile) -> list[str]:
    """The patterns of which more is waived. Lower limits are no change."""
    same = set(map(msgspec.json.encode, old.waivers))
    changed = [x for x in new.waivers if msgspec.json.encode(x) not in same]
    known: defaultdict[object, list[tuple[Waiver, Limits]]] = defaultdict(list)
    for waiver in old.waivers if changed else ():
        limits = Limits(waiver)
        for key in _waived(waiver):
            known[key].append((waiver, limits))
    wider = set()
    for waiver in changed:
        limits = Limits(waiver)
        for key in _waived(waiver):
            if not any(_is_tighter(key[0], waiver, limits, *earlier) for earlier in known[key]):
                wider.add(str(key[0]))
    return sorted(wider)


def _waived(x: Waiver) -> set[tuple[ids.Pattern, str, object]]:
    where, symptoms = (x.magnitudes, _names(x.environments), _names(x.torch), x.unconfirmed), set(x.symptoms)
    return {
        (pattern, symptom, where) for text in x.ids for pattern in ids.parse(text) for symptom in symptoms
    }


def _is_tighter(pattern: ids.Pattern, new: Waiver, limits: Limits, old: Waiver, before: Limits) -> bool:
    if old.max_excess is not None and (new.max_excess is None or new.max_excess > old.max_excess):
        return False
    if old.extents is None or "*" in str(pattern):
        return old.extents in (None, new.extents)
    now, then = (x.of(pattern.case, pattern.subcase or "") for x in (limits, before))
    return not now or (
        bool(then) and all(_least(now, x) <= _least(then, x) for x in Extent.__struct_fields__)
    )


def _least(limits: list[Extent], name: str) -> float:
    return min((most for x in limits if (most := getattr(x, name)) is not None), default=math.inf)
