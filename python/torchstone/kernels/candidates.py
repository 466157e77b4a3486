"""Makes calls of a kernel that are inside its domain and within a cost."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.family import Axis
from torchstone.core import layouts
from torchstone.core.arrays import Array, leaves
from torchstone.core.composed_layouts import composed
from torchstone.core.layouts import Layout
from torchstone.kernels.into_domain import OutsideDomainError, admits_layout
from torchstone.kernels.subject import Subject
from torchstone.kernels.variations import Change, Variations

_T = TypeVar("_T")
#: Several blocks of any usual size, and a tail.
BLOCKS = (70, 45, 133, 37)
_LAYOUTS = (
    layouts.TRANSPOSED, layouts.SLICED, layouts.STRIDED, layouts.MISALIGNED, layouts.BROADCAST,
    layouts.PERMUTED, layouts.OFFSET, layouts.CHANNELS_LAST,
)  # fmt: skip


@dataclass(frozen=True)
class Candidate:
    call: Call
    #: Whether its values are new, and not those of the operator's family.
    is_varied: bool = True
    #: For a backward pass, the layout of the incoming gradients.
    incoming: Layout | None = None
    #: The one input that needs a gradient, counted among those that can have one.
    only: int | None = None


def in_turns(*sources: Iterable[_T]) -> Iterator[_T]:
    gap: Any = object()
    return (x for turn in itertools.zip_longest(*sources, fillvalue=gap) for x in turn if x is not gap)


def _features(call: Call) -> set[object]:
    found: set[object] = {word.strip("0123456789x") for word in call.label.split("+")}
    for n, x in enumerate(call.operands[:4]):
        found |= {(n, x.layout.name), (n, x.ndim)}
        found |= {(n, dim, size.bit_length(), size % 16 == 0) for dim, size in enumerate(x.shape[::-1])}
    return found | {repr(x) for x in leaves((call.args, call.kwargs)) if not isinstance(x, Array)}


class Candidates:
    """`limit` is the most that one call may cost. `note` is told why one was left out."""

    def __init__(
        self, subject: Subject, dtype: torch.dtype, limit: float, note: Callable[[str], None]
    ) -> None:
        self._subject, self._dtype, self._limit, self._note = subject, dtype, limit, note
        self._bases = [Variations(subject, base) for base in subject.bases(dtype)]

    def _inside(self, call: Call | None) -> Iterator[Call]:
        try:
            yield from [self._subject.fitted(call)] if call else []
        except OutsideDomainError as error:
            self._note(str(error))

    def _own(self, *axes: Axis) -> Iterator[Candidate]:
        """The operator's calls. Next comes the one that has the most that is new, for its cost."""
        calls = [
            call.variant("", label=f"{axis}/{call.label}")
            for axis in axes
            for given in self._subject.own_calls(axis, self._dtype)
            if sum(x.size for x in given.operands) < 2048 * self._limit
            for call in self._inside(given)
        ]
        waiting = [(x, _features(x), cost) for x in calls if (cost := self._subject.cost(x)) <= self._limit]
        seen = Counter[object]()
        while waiting:
            scores = [sum(4.0 ** -min(seen[x], 16) for x in found) / cost**0.5 for _, found, cost in waiting]
            call, found, _ = waiting.pop(scores.index(max(scores)))
            seen.update(found)
            yield Candidate(call, is_varied=False)

    def _varied(
        self, base: Variations, change: Change, share: float, held: int | None = None, suffix: str = ""
    ) -> Iterator[Candidate]:
        """With sizes cut until it costs this share of the limit, or else as little more as it can."""
        limits = sorted({self._limit * min(share * 1.5**n, 1) for n in range(8)} | {self._limit})
        has_strides = change.layouts or not change.sizes  # a dimension of size 1 has none
        for smallest, limit in itertools.product((2, 1) if has_strides else (1,), limits):
            if (sizes := base.affordable(change.sizes, limit, held, smallest=smallest)) is not None:
                yield from map(Candidate, self._inside(base.call(replace(change, sizes=sizes), suffix)))
                return

    def _each_base(self, generate: Callable[[Variations], Iterable[Candidate]]) -> Iterator[Candidate]:
        """The first has two turns in three."""
        first, *others = [iter(generate(base)) for base in self._bases] or [iter(())]
        return in_turns(first, first, in_turns(*others))

    def _layouts_of(self, x: Array) -> list[Layout]:
        heads = [layout] if x.ndim == 4 and (layout := composed("order0213", 4)) else []
        # Some of the heads or channels of a larger tensor, and the filled part of a cache.
        cut = filter(None, [composed(f"half{dim}", x.ndim) for dim in range(1, min(x.ndim - 1, 3))])
        is_fixed = self._subject.op.traits.layout_sensitive
        options = [] if is_fixed else [*heads, *_LAYOUTS[:3], *cut, *_LAYOUTS[3:]]
        domain = self._subject.domain
        return [y for y in options if y.suits(x.shape, x.dtype) and admits_layout(domain, x, y)]

    def _spanning(self, base: Variations) -> list[int]:
        """The innermost dimensions, which a kernel cuts into blocks."""
        if self._subject.has_heads:
            lengths = [n for x in base.base.operands[:2] for n in x.shape[-2:-1]]
            return [lead for lead in base.leads if lead in lengths] or base.leads[:1]
        return base.leads[: 3 if self._subject.is_tiled else 2]

    def _blocks(self, base: Variations, turn: int = 0) -> dict[int, int]:
        return {lead: BLOCKS[(n + turn) % len(BLOCKS)] for n, lead in enumerate(self._spanning(base))}
