"""Finds the sizes that the failure of a recorded call needs."""

from collections.abc import Iterator

from torchstone.catalogue.calls import Call
from torchstone.device.modes import without_modes
from torchstone.explain.trials import Retrace, Trials
from torchstone.judge.errands import Finding

#: Each size is tried at the first of these that is valid. Some must be even, or hold a group or a window.
_SMALL = (2, 8, 32)


def shrink_sizes(trials: Trials | Retrace) -> Iterator[str]:
    """Makes small each size that can be. Of the others it says what passes, as near to them as it can."""

    def attempt(of: Call, old: int, new: int) -> Finding:
        with without_modes():
            call = of.resizable.resized(old, new) if of.resizable else None
        return trials.other_arguments(call, is_valid=True) if call else Finding.NOTHING

    assert trials.best.call.resizable
    needed = {}
    for size in trials.best.call.resizable.sizes:
        tried = ((n, attempt(trials.best.call, size, n)) for n in _SMALL if n < size)
        small, found = next((x for x in tried if x[1] is not Finding.NOTHING), (0, Finding.NOTHING))
        if found is Finding.PASSES:
            needed[size] = small
    for size, passing in needed.items():
        call, failing = trials.best.call, size
        if attempt(call, size, size - 1) is Finding.PASSES:
            yield f"only at a size of {size:,}; {size - 1:,} passes"
            continue
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if (found := attempt(call, size, middle)) is Finding.NOTHING:
                break
            passing, failing = (passing, middle) if found is Finding.FAILS else (middle, failing)
        yield f"only when a size of {size:,} is large: {failing:,} fails, and {passing:,} passes"
