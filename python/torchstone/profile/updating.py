"""Widens the text of a profile by what a backend has been seen to run."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import Any

from torchstone.core import dtypes
from torchstone.core.vocabulary import Capability
from torchstone.operators.families import catalogue
from torchstone.operators.names import resolve
from torchstone.profile import writing
from torchstone.profile.editing import Editor

#: An operator's full name, and a dtype.
Pair = tuple[str, str]

_DTYPES = tuple(map(dtypes.name_of, dtypes.ALL))
#: A reason that says any more is the user's own.
_ONLY_MISSING = re.compile(
    r"\s*(not (yet )?|un)implemented( yet)?( in (these dtypes|this dtype))?\.?\s*", re.I
)


@dataclass(frozen=True)
class Evidence:
    #: Each that was probed; of those, each that gave a result, right or wrong, and each that is not there.
    probed: frozenset[Pair]
    running: frozenset[Pair]
    absent: frozenset[Pair]
    #: The dtypes that may be claimed, and the capabilities that work.
    dtypes: frozenset[str]
    capabilities: frozenset[Capability]


@dataclass
class Update:
    text: str = ""
    operators: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    capabilities: list[str] = field(default_factory=list)
    #: What is no longer excluded; and what the new claims take in, but is not there and so is excluded.
    freed: list[Pair] = field(default_factory=list)
    gaps: list[Pair] = field(default_factory=list)
    #: Every pair that is claimed now, and was not.
    claimed: set[Pair] = field(default_factory=set)


@cache
def _meant(name: str) -> frozenset[str]:
    """`div` also means its variants, and `gelu` its backward kernel."""
    return frozenset(op.full_name for op in resolve(name))


def _all_meant(names: Iterable[str] | None) -> frozenset[str]:
    return frozenset(catalogue()) if names is None else frozenset().union(*map(_meant, names))


def _dtype(name: str) -> str:
    return dtypes.name_of(dtypes.parse(name))


def _all_dtypes(names: Iterable[str] | None) -> list[str]:
    return list(_DTYPES if names is None else map(_dtype, names))


def _is_of_whole_pairs(exclusion: dict[str, Any]) -> bool:
    return exclusion.keys() <= {"operators", "dtypes", "reason"}


def claimed_pairs(table: dict[str, Any]) -> set[Pair]:
    """Those of which the profile claims any case."""
    pairs = set(product(_all_meant(table.get("operators")), _all_dtypes(table.get("dtypes"))))
    for entry in filter(_is_of_whole_pairs, table.get("exclusions", ())):
        pairs -= set(product(_all_meant(entry.get("operators")), _all_dtypes(entry.get("dtypes"))))
    return pairs


def _table(text: str) -> dict[str, Any]:
    return tomllib.loads(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))


def widened(text: str, seen: Evidence) -> Update:
    table, editor, update = _table(text), Editor(text), Update()
    _claim_more(table, editor, seen, update)
    held = set(_all_dtypes(table.get("dtypes"))).union(update.dtypes)
    dropped, entries = [], list[tuple[Sequence[str], Sequence[str], str]]()
    for number, entry in enumerate(table.get("exclusions", ())):
        if "operators" in entry and _is_of_whole_pairs(entry) and _ONLY_MISSING.fullmatch(entry["reason"]):
            is_spent, rests = _narrow(editor, number, entry, seen, held, update)
            dropped += [number] * is_spent
            entries += [(names, types, entry["reason"]) for types, names in rests.items()]
    _change_exclusions(editor, dropped, entries)

    # In a second pass, since what the new claims take in is best read from the profile that makes them.
    text, before = editor.text(), claimed_pairs(table)
    absent = (claimed_pairs(_table(text)) - before) & seen.absent
    update.gaps = sorted(x for x in absent if before.isdisjoint(product(_meant(x[0]), [x[1]])))
    editor, groups = Editor(text), _by_dtypes(update.gaps)
    _change_exclusions(
        editor, [], [(names, types, writing.NOT_IMPLEMENTED) for types, names in groups.items()]
    )
    update.text = editor.text()
    update.claimed = claimed_pairs(_table(update.text)) - before
    return update


def _claim_more(table: dict[str, Any], editor: Editor, seen: Evidence, update: Update) -> None:
    held = set(_all_dtypes(table.get("dtypes")))
    update.dtypes = [name for name in _DTYPES if name in seen.dtypes - held]
    running = {op for op, dtype in seen.running if dtype in held | seen.dtypes}
    update.operators = sorted(running - _all_meant(table.get("operators")))
    for key, names in (("dtypes", update.dtypes), ("operators", update.operators)):
        if names:
            editor.change_array((key,), more=list(map(writing.string, names)))
    for name, is_claimed in table.get("capabilities", {}).items():
        if not is_claimed and name in seen.capabilities:
            editor.replace(("capabilities", name), "true")
            update.capabilities.append(name)


def _narrow(
    editor: Editor, number: int, entry: dict[str, Any], seen: Evidence, held: Collection[str], update: Update
) -> tuple[bool, dict[tuple[str, ...], list[str]]]:
    """Whether nothing is left of the exclusion; and by dtypes, the operators that now need their own."""
    names, types = entry["operators"], _all_dtypes(entry.get("dtypes"))

    def own(name: str, dtype: str) -> set[Pair]:
        """What decides: a name's own operator, or all that an alias means."""
        operators = [name] if name in catalogue() else _meant(name)
        return set(product(operators, [dtype])) & seen.probed

    def runs(name: str, dtype: str) -> bool:
        return dtype in held and bool(pairs := own(name, dtype)) and pairs <= seen.running

    def remains(name: str, dtype: str) -> bool:
        has_cases = not seen.probed.isdisjoint(product(_meant(name), [dtype]))
        return has_cases and not runs(name, dtype) and (dtype in held or "dtypes" in entry)

    if not (freed := [pair for pair in product(names, types) if runs(*pair)]):
        return False, {}
    update.freed += freed
    changed = {name for name, _ in freed}
    rests = _by_dtypes(pair for pair in product(names, types) if pair[0] in changed and remains(*pair))
    if "dtypes" in entry and [set(x) for x in rests.values()] == [set(names)]:
        (kept,) = rests
        gone = [position for position, dtype in enumerate(types) if dtype not in kept]
        editor.change_array(("exclusions", number, "dtypes"), without=gone)
        return False, {}
    # An exclusion that matches no case is an error, so the operators without such cases cannot stay alone.
    probed = {op for op, _ in seen.probed}
    others = [name for name in names if name not in changed]
    if all(_meant(x) <= probed and seen.probed.isdisjoint(product(_meant(x), types)) for x in others):
        return True, rests
    gone = [position for position, name in enumerate(names) if name in changed]
    editor.change_array(("exclusions", number, "operators"), without=gone)
    return False, rests


def _by_dtypes(pairs: Iterable[Pair]) -> dict[tuple[str, ...], list[str]]:
    own, groups = defaultdict(set), defaultdict(list)
    for name, dtype in pairs:
        own[name].add(dtype)
    for name, types in own.items():
        groups[tuple(sorted(types, key=_DTYPES.index))].append(name)
    return groups


def _change_exclusions(
    editor: Editor, dropped: Sequence[int], added: Sequence[tuple[Sequence[str], Sequence[str], str]]
) -> None:
    if editor.is_inline(("exclusions",)):
        tables = [writing.inline_exclusion(*entry) for entry in added]
        editor.change_array(("exclusions",), without=dropped, more=tables)
        return
    for number in dropped:
        editor.remove_table(("exclusions", number))
    for entry in added:
        editor.append(writing.exclusion(*entry))
