"""The one grammar of ids: `suite/operator/dtype/axis`, and `…:subcase` within a case.

In a pattern, `*` stands for any text and `{a,b}` for each of its alternatives.
"""

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

from torchstone.core.errors import UsageError
from torchstone.core.globs import GlobTable
from torchstone.core.globs import glob_matches as glob_matches

MOST_ALTERNATIVES = 10_000
#: Of all the patterns that a text stands for.
MOST_CHARACTERS = 32 * 2**20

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
    texts, groups = [[pieces[0]]], list[list[str]]()
    for group, text in zip(pieces[1::2], pieces[2::2], strict=True):
        options = [option.strip() for option in group.split(",")]
        if len(options) == 1:
            texts[-1] += [options[0], text]
            continue
        texts.append([text])
        groups.append(options)
        if math.prod(map(len, groups)) > MOST_ALTERNATIVES:
            raise UsageError(f"{pattern[:80]!r} stands for more than {MOST_ALTERNATIVES:,} patterns")
    choices = [["".join(texts[0])]]
    for options, parts in zip(groups, texts[1:], strict=True):
        choices += [options, ["".join(parts)]]
    count = math.prod(map(len, groups))
    if sum(sum(map(len, options)) * count // len(options) for options in choices) > MOST_CHARACTERS:
        raise UsageError(f"{pattern[:80]!r} stands for more than {MOST_CHARACTERS // 2**20} MiB of patterns")
    return list(map("".join, product(*choices)))


@dataclass(frozen=True, slots=True)
class Pattern:
    case: str
    subcase: str | None

    def __str__(self) -> str:
        return self.case if self.subcase is None else f"{self.case}:{self.subcase}"


class Patterns(list[Pattern]):
    """Any number of patterns, of which those for a case are found without trying all."""

    def __init__(self, patterns: Iterable[Pattern]) -> None:
        super().__init__(patterns)
        by_case: dict[str, list[Pattern]] = {}
        for pattern in self:
            by_case.setdefault(pattern.case, []).append(pattern)
        self._table = GlobTable(by_case)

    def about(self, case_id: str) -> list[Pattern]:
        return [pattern for found in self._table.values_for(case_id) for pattern in found]


def parse(text: str) -> list[Pattern]:
    patterns = []
    for alternative in expand(text.strip()):
        case, colon, subcase = alternative.partition(":")
        if not case or (colon and not subcase):
            raise UsageError(f"{text!r} is not an id: write suite/operator/dtype/axis[:subcase]")
        patterns.append(Pattern(case, subcase if colon else None))
    return patterns
