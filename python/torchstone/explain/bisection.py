"""Finds the earlier work that a failure needs. Each search yields a candidate, and is sent whether it fails.

An answer of None means that the budget is spent: the search then returns the best that it has.
"""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from torchstone.judge.errands import Finding

_T = TypeVar("_T")
Search = Generator[list[_T], bool | None, list[_T] | None]

_GROWTH = 8


def narrow(failing: Sequence[_T]) -> Search[_T]:
    """Leaves out ever smaller runs of items. What remains fails, and does not without any one of them."""
    kept, size = list(failing), len(failing)
    while size > 1:
        size, start = (min(size, len(kept)) + 1) // 2, 0
        while start < len(kept):
            rest = kept[:start] + kept[start + size :]
            fails = (yield rest) if rest else False
            if fails is None:
                return kept
            kept, start = (rest, start) if fails else (kept, start + size)
    return kept


def look_back(history: Sequence[_T]) -> Search[_T]:
    """Tries ever longer ends of `history`, since the cause is mostly recent. None if none of them fails."""
    size = 0
    while size < len(history):
        size = max(1, size * _GROWTH)
        fails = yield list(history[-size:])
        if fails is None:
            return None
        if fails:
            return (yield from narrow(history[-size:]))
    return None


def least_failing(passing: int, failing: int, attempt: Callable[[int], Finding]) -> int:
    """Bisects, and returns the greatest number that was seen to pass."""
    below = passing
    while failing - below > 1:
        middle = 1 if not below else (below + failing) // 2
        if (found := attempt(middle)) is Finding.FAILS:
            failing = middle
        else:
            below, passing = middle, middle if found is Finding.PASSES else passing
    return passing
