"""How far a failure goes. Results record it, waivers limit it, and `diff` compares it."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

#: JSON has no infinity, so this stands for any greater error, and for that of a NaN.
GREATEST = 1e300
#: The error of an inexact result may grow by this factor before it counts as worse.
HEADROOM = 2

_Size = Annotated[float, msgspec.Meta(ge=0)]
_WORDS = {
    "elements": "{:,} wrong elements",
    "error": "an error of {:g}",
    "ulp": "an error of {:g} ULP",
    "excess": "an error of {:g} times the bound",
}


class Extent(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How many elements are wrong, and by how much at most. What is absent is not measured or limited."""

    elements: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    error: _Size | None = None
    #: For floating-point results that have no bound, in units in the last place of the true value.
    ulp: _Size | None = None
    #: For results that have a bound, as a multiple of it.
    excess: _Size | None = None

    def beyond(self, limit: "Extent") -> Iterator[str]:
        """Each way in which this is worse than `limit`."""
        for name, words in _WORDS.items():
            found, most = getattr(self, name), getattr(limit, name)
            if found is not None and most is not None and found > most:
                yield f"{words.format(found)}, more than {most:{',' if name == 'elements' else 'g'}}"

    def with_headroom(self) -> "Extent":
        """What a run that is no worse may show. Exact results repeat, but the order of a sum need not."""
        if self.elements is not None and self.excess is None:
            return self
        errors = (None if x is None else HEADROOM * x for x in (self.error, self.ulp, self.excess))
        return Extent(self.elements, *errors)


def rounded(error: float) -> float:
    """Three digits, so that results do not depend on the last bits of an oracle."""
    return float(f"{error:.3g}") if error < GREATEST else GREATEST


def total(extents: Iterable[Extent | None]) -> Extent:
    """That of several results of one subcase."""
    known = [extent for extent in extents if extent]
    counts = [x.elements for x in known if x.elements is not None]
    errors = (
        max((value for x in known if (value := getattr(x, name)) is not None), default=None)
        for name in ("error", "ulp", "excess")
    )
    return Extent(sum(counts) if counts else None, *errors)
