"""Globs, in which `*` stands for any text, and a table that finds those that match among thousands."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

#: Literal text within one segment of an id, with the slashes that it touches.
_FRAGMENT = re.compile(r"(?:(?<=(/))|)([^/*]+/?)")
#: So few globs are quicker to try than to look up.
_FEW = 8


@lru_cache(maxsize=2**15)
def _pieces(glob: str) -> tuple[str, list[str], str]:
    first, *middle, last = glob.split("*")
    return first, list(filter(None, middle)), last


def glob_matches(glob: str, text: str) -> bool:
    if "*" not in glob:
        return glob == text
    first, middle, last = _pieces(glob)
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


class GlobTable(Generic[_Value]):
    """Each glob is filed under its rarest fragment, and tried only on texts that have that fragment."""

    def __init__(self, values: Mapping[str, _Value]) -> None:
        self.values = values
        self._globs = [glob for glob in values if "*" in glob]
        self._filed: defaultdict[str, list[str]] = defaultdict(list)
        self._in_segment: dict[str, list[str]] = {}
        if len(self._globs) > _FEW:
            fragments = {glob: list(map("".join, _FRAGMENT.findall(f"/{glob}/"))) for glob in self._globs}
            counts = Counter(fragment for own in fragments.values() for fragment in own)
            for glob, own in fragments.items():
                self._filed[min(own, key=lambda x: (counts[x], -len(x)), default="")].append(glob)

    def _candidates(self, text: str) -> Iterable[str]:
        if not self._filed:
            return self._globs
        found = []
        for segment in text.split("/"):
            if segment not in self._in_segment:
                whole = f"/{segment}/"
                self._in_segment[segment] = [fragment for fragment in self._filed if fragment in whole]
            found += self._in_segment[segment]
        return [glob for fragment in dict.fromkeys(found) for glob in self._filed[fragment]]

    def keys_for(self, text: str) -> list[str]:
        found = [glob for glob in self._candidates(text) if glob_matches(glob, text)]
        return [text, *found] if text in self.values and "*" not in text else found

    def values_for(self, text: str) -> list[_Value]:
        return [self.values[key] for key in self.keys_for(text)]


def unmatched(globs: Iterable[str], texts: Iterable[str]) -> list[str]:
    """Those of the globs that match none of the texts, in their order."""
    left = dict.fromkeys(globs)
    table, repeats = GlobTable(dict(left)), 0
    for text in texts:
        for glob in table.keys_for(text):
            repeats += glob not in left
            left.pop(glob, None)
        if not left:
            break
        if repeats > 10 * len(table.values):  # globs that are done with cost more than a new table
            table, repeats = GlobTable(dict(left)), 0
    return list(left)
