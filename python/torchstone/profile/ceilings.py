"""The sizes beyond which a profile is refused, since using it would take minutes."""

import re

from torchstone.core import ids
from torchstone.core.errors import UsageError

MOST_BYTES = 4 * 2**20
#: Of exclusions, and of tolerances.
MOST_ENTRIES = 10_000
MOST_PATTERNS, MOST_STARS = 500_000, 20_000
MOST_KEY_PARTS, MOST_WORD = 8, 1000

# A string need not end, or the search would start again at each quote within it.
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?)"""
_SKIPPED = r'''#.*+|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|\'{3}(?:[^']|'(?!''))*+'{0,5}'''
_TOKEN = re.compile(rf"{_SKIPPED}|({_PART})((?:[ \t]*+\.[ \t]*+{_PART})*+)")
_NEXT_PART = re.compile(rf"\.[ \t]*+{_PART}")


def overlong_token(text: str) -> tuple[int, str] | None:
    """Its line and what is wrong with it. `tomllib` takes quadratic time over the parts of a dotted key."""
    for token in _TOKEN.finditer(text):
        first, rest = token.groups("")
        if len(rest) >= 2 * MOST_KEY_PARTS and len(_NEXT_PART.findall(rest)) >= MOST_KEY_PARTS:
            problem = f"a key can have at most {MOST_KEY_PARTS} dotted parts"
        elif len(first) > MOST_WORD and first[0] not in "\"'":
            problem = f"a number or a bare key can have at most {MOST_WORD:,} characters"
        else:
            continue
        return text.count("\n", 0, token.start()) + 1, problem
    return None


class PatternBudget:
    """Parses a profile's ids, and counts what they stand for once their braces are expanded."""

    def __init__(self) -> None:
        self._patterns = self._characters = self._stars = 0
        self._globs: set[str] = set()

    def parse(self, text: str) -> list[ids.Pattern]:
        patterns = ids.parse(text)
        parts = [part for pattern in patterns for part in (pattern.case, pattern.subcase or "")]
        self._patterns += len(patterns)
        self._characters += sum(map(len, parts))
        globs = {part for part in parts if "*" in part and part not in self._globs}
        self._globs |= globs
        self._stars += sum(glob.count("*") for glob in globs)
        if self._patterns > MOST_PATTERNS:
            most = f"{MOST_PATTERNS:,} patterns"
        elif self._characters > ids.MOST_CHARACTERS:
            most = f"{ids.MOST_CHARACTERS // 2**20} MiB of patterns"
        elif self._stars > MOST_STARS:
            most = f"{MOST_STARS:,} `*` in their different cases and subcases"
        else:
            return patterns
        raise UsageError(f"with their braces expanded, a profile's waivers can have at most {most}")
