"""The one grammar of ids: `suite/operator/dtype/axis`, and `…:subcase` within a case.

In a pattern, `*` stands for any text and `{a,b}` for each of its alternatives.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from torchstone.core.errors import UsageError

MOST_ALTERNATIVES = 10_000

_GROUP = re.compile(r"\{([^{}]*)\}")
_LABEL = str.maketrans(",:*", "_~x", " ()[]{}'\"")


def seed(*parts: object) -> int:
    """A 63-bit number that depends on the parts' text alone."""
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


@lru_cache(maxsize=4096)
def label(text: str) -> str:
    """A subcase's name, free of the characters that patterns use: `dim=(0, 1)` gives `dim=0_1`."""
    return text.replace(",)", ")").replace("torch.", "").translate(_LABEL)


def expand(pattern: str) -> list[str]:
    """One pattern for each choice of alternatives. Groups do not nest."""
    pieces = _GROUP.split(pattern)
    if any(brace in text for text in pieces[::2] for brace in "{}"):
        raise UsageError(f"unbalanced or nested braces in {pattern!r}")
    results = [pieces[0]]
    for group, text in zip(pieces[1::2], pieces[2::2], strict=True):
        options = [option.strip() for option in group.split(",")]
        if len(results) * len(options) > MOST_ALTERNATIVES:
            raise UsageError(f"{pattern[:80]!r} stands for more than {MOST_ALTERNATIVES:,} patterns")
        results = [start + option + text for start in results for option in options]
    return results


@lru_cache(maxsize=4096)
def _pieces(glob: str) -> list[str]:
    return glob.split("*")


def glob_matches(glob: str, text: str) -> bool:
    if "*" not in glob:
        return glob == text
    first, *middle, last = _pieces(glob)
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        position = text.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True


@dataclass(frozen=True)
class Pattern:
    case: str
    subcase: str | None

    def matches_case(self, case_id: str) -> bool:
        return glob_matches(self.case, case_id)

    def matches_subcase(self, name: str) -> bool:
        return self.subcase is None or glob_matches(self.subcase, name)

    @cached_property
    def is_one_case(self) -> bool:
        return "*" not in self.case

    def __str__(self) -> str:
        return self.case if self.subcase is None else f"{self.case}:{self.subcase}"


class Patterns(list[Pattern]):
    """Any number of patterns. Those that name one case are found at once."""

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        super().__init__(patterns)
        self._globs = [pattern for pattern in self if not pattern.is_one_case]
        self._by_case: dict[str, list[Pattern]] = {}
        for pattern in self:
            if pattern.is_one_case:
                self._by_case.setdefault(pattern.case, []).append(pattern)

    def about(self, case_id: str) -> list[Pattern]:
        return self._by_case.get(case_id, []) + [glob for glob in self._globs if glob.matches_case(case_id)]


def parse(text: str) -> list[Pattern]:
    patterns = []
    for alternative in expand(text.strip()):
        case, colon, subcase = alternative.partition(":")
        if not case or (colon and not subcase):
            raise UsageError(f"{text!r} is not an id: write suite/operator/dtype/axis[:subcase]")
        patterns.append(Pattern(case, subcase if colon else None))
    return patterns
