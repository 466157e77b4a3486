"""The calls of each case of a kernel, the most telling first. A case makes as many as its budget allows."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import TypeVar

import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.covering import index_below
from torchstone.core import dtypes, ids, layouts
from torchstone.core.arrays import Array
from torchstone.core.layouts import PLAIN
from torchstone.core.results import COMBINATIONS
from torchstone.kernels import procedures
from torchstone.kernels.candidates import BLOCKS, Candidate, Candidates, in_turns
from torchstone.kernels.contents import ACROSS_BLOCKS, KINDS, MASKED, ORDINARY, SMOOTH
from torchstone.kernels.into_domain import in_layout, resized, wrapped
from torchstone.kernels.variations import Change, Variations

_T = TypeVar("_T")
BACKWARD = "backward"
#: Tails, whole blocks, and sizes just past the usual blocks.
_SIZES = (
    33, 129, 1, 64, 300, 1025, 17, 128, 2, 100, 256, 513, 65, 16, 1024, 3, 31, 257, 32, 781, 200, 7, 512,
)  # fmt: skip
_LARGE_SIZES = (4099, 2049, 16_387, 65_539, 8193, 4096, 32_771, 131_075, 2**20 + 3, 2**22 + 1, 2**24 + 3)
_HEADS = (16, 32, 64, 128, 80)
_BACKWARD_SIZES = tuple(dict.fromkeys((33, 4099, 129, 1, 300, *_SIZES)))
#: With a tail; past the usual tiles; and past the usual blocks of a row.
_SHORT, _MIDDLING, _LONG = 37, 150, 2100
#: A size, and by how much another exceeds it.
_SQUARES = ((133, 0), (64, 0), (70, 63), (160, -90), (40, 0), (128, 0), (65, 1))
_SCALES = (64, 2**-4, 1 - 2**-10)
#: How many calls are drawn at most. A kernel that refuses most of them still gets some.
_MOST_DRAWN = 4000


def _any_of(options: Sequence[_T], rng: Random) -> _T:
    return options[index_below(len(options), rng)]


def _with_operands(call: Call, new: Mapping[Array, Array]) -> Call:
    return call.mapped("", lambda x: new.get(x, x) if isinstance(x, Array) else x)


class Axes(Candidates):
    def typical(self) -> Iterator[Candidate]:
        """The example or the operator's typical calls, and each scalar and flag at another value."""
        if self._subject.kernel.example:
            examples = self._subject.own_calls("typical", self._dtype)
            yield from (Candidate(call) for example in examples for call in self._inside(example))

        def others(base: Variations) -> Iterator[Candidate]:
            yield from self._varied(base, Change(), 1 / 4)
            for flags in range(2 ** min(base.flags, 3)):
                yield from self._varied(base, Change(self._blocks(base), flags=flags), 1)
            for scale in _SCALES if base.has_floats else ():
                yield from self._varied(base, Change(scale=scale, kind="small"), 1 / 4)
                yield from self._varied(base, Change(scale=scale), 1 / 4)

        own = () if self._subject.kernel.example else self._own("typical", "arguments")
        whole = (x for base in self._bases[1:3] for x in self._varied(base, Change(), 1))
        yield from in_turns(own, whole, self._each_base(others), self._with_defaults())

    def _with_defaults(self) -> Iterator[Candidate]:
        """Small values show a default epsilon."""
        for base, kind in itertools.product(self._bases[:1], ("small", ORDINARY)):
            for found in self._varied(base, Change(kind=kind), 1 / 8):
                yield from self._by_default(found.call)

    def _by_default(self, call: Call, only: Sequence[str] = ()) -> list[Candidate]:
        return [Candidate(x) for made in self._subject.with_defaults(call, only) for x in self._inside(made)]

    def _kinds(self, base: Variations, kinds: Sequence[str]) -> Iterator[Candidate]:
        """Each kind in short rows, in long ones, in all operands at once, and in each other operand."""
        leads, is_tiled = base.leads[:3] or [0], self._subject.is_tiled
        start = 7 * self._bases.index(base) % len(kinds)  # so that no two bases begin alike
        kinds = [*kinds[start:], *kinds[:start]]

        def each(target: int | None, size: int, turn: int, chosen: Sequence[str]) -> Iterator[Candidate]:
            for number, kind in enumerate(chosen):
                lead = leads[(number + turn) % len(leads)] if turn > 1 else leads[0]
                sizes = {lead: size}
                if self._subject.has_heads:  # half of them have as many keys as queries
                    sizes = dict.fromkeys(self._spanning(base), min(size, 70)) if number % 4 < 2 else sizes
                change = Change(sizes, kind, target, flags=number + turn)
                yield from self._varied(base, change, 0.3 if is_tiled else 1 / 8, lead)

        first, others = next(iter(base.free), None), base.free[1:3]
        across = [x for x in kinds if x in ACROSS_BLOCKS]
        short = each(first, _SHORT, 0, kinds)
        together = each(None, _MIDDLING if is_tiled else _SHORT, 1, kinds if others else ())
        long = each(first, _MIDDLING if is_tiled else _LONG, 0, across)
        if self._subject.has_heads and others:  # the keys decide how the maximum moves
            long = each(others[0], _MIDDLING, 0, across)
        apart = in_turns(*(each(n, _SHORT, 1, [*kinds[n:], *kinds[:n]]) for n in others))
        yield from in_turns(short, together, long, short, apart)
        for turn in (2, 3):
            yield from in_turns(*(each(n, _MIDDLING, turn, kinds) for n in (None, first, *others)))

    def _masked(self) -> Iterator[Candidate]:
        bases = (x for x in self._bases if self._subject.takes_masks and x.leads)
        rows = (x for x in bases if self._subject.row_dim(x.base) in (-1, x.base.operands[0].ndim - 1))
        for base, size, kind in itertools.product(itertools.islice(rows, 1), (2 * _LONG, _SHORT), MASKED):
            yield from self._varied(base, Change({base.leads[0]: size}, kind), 1 / 8, base.leads[0])

    def values(self) -> Iterator[Candidate]:
        """Special values, every magnitude, and rows that expose padding, a missing maximum or epsilon."""
        first, *others = [self._kinds(base, list(KINDS)[1:]) for base in self._bases] or [iter(())]
        return in_turns(self._masked(), first, first, self._own("values"), first, first, in_turns(*others))

    def _ladder(self, base: Variations, sizes: Sequence[int], share: float) -> Iterator[Candidate]:
        for number, size in enumerate(sizes):
            for depth, lead in enumerate(base.families):
                if (depth < 3 or size < 40) and base.reaches(lead, size):
                    kind = (ORDINARY, "positive", "rising")[number % 3] if size > 1000 else ORDINARY
                    change = Change({lead: size}, kind, None if kind == "positive" else 0, flags=number)
                    yield from self._varied(base, change, share, lead)
                    if size == 1 and self._subject.has_heads and lead in self._spanning(base):  # decoding
                        yield from self._varied(base, replace(change, flags=number ^ 1), share, lead)
            if number < len(BLOCKS) and size < 2000:
                yield from self._varied(
                    base, Change(self._blocks(base, number), flags=number + 1), min(8 * share, 1)
                )

    def _squares(self, base: Variations) -> Iterator[Candidate]:
        """As many keys as queries, or a square matrix; and one a little longer than the other."""
        leads = self._spanning(base)
        for number, (size, more) in enumerate(_SQUARES if len(leads) > 1 else ()):
            sizes = dict.fromkeys(leads, size) | {leads[-1]: size + more}
            for flags in (1, 0) if base.flags and number < 2 else (1,):
                yield from self._varied(base, Change(sizes, flags=flags), 1)

    def _widths(self) -> Iterator[Candidate]:
        for base in self._bases[:1]:
            for found in self._varied(base, Change(), 1 / 8):
                for call in self._subject.other_widths(found.call):
                    yield from map(Candidate, self._inside(call))

    def _head_sizes(self) -> Iterator[Candidate]:
        """Each has tiles of its own, so it gets several, with and without a causal mask."""
        for base in self._bases[:1] if self._subject.has_heads else ():
            for flags, head in ((1, 128), (1, 64), (0, 128), (1, 80), (1, 16)):
                sizes = dict.fromkeys(self._spanning(base), 70) | {base.base.operands[0].shape[-1]: head}
                for found in self._varied(base, Change(sizes, flags=flags), 2 / 3, next(reversed(sizes))):
                    yield from self._by_default(found.call, ["scale"]) or [found]

    def _empty(self) -> Iterator[Candidate]:
        for base in self._bases[:3] if self._subject.domain.empty else ():
            for size in base.families:
                call = resized(base.base, {size: 0}).variant("", label=f"{base.base.label}+{size}=0")
                yield from map(Candidate, self._inside(call))

    def _broadcast(self) -> Iterator[Candidate]:
        """Each dimension of each operand at 1. An operator's own calls have these already."""
        is_wanted = self._subject.domain.broadcasts and self._subject.kernel.example
        for base in self._bases[:1] if is_wanted else ():
            for found in self._varied(base, Change(), 1 / 8):
                for n, x in enumerate(found.call.operands):
                    for dim in (d for d in range(x.ndim) if x.shape[d] > 1):
                        cut = {x: wrapped(x, (*x.shape[:dim], 1, *x.shape[dim + 1 :]))}
                        call = _with_operands(found.call, cut)
                        yield from map(Candidate, self._inside(call.variant(f"{n}=broadcast{dim}")))

    def sizes(self) -> Iterator[Candidate]:
        """Each dimension at 1, at whole blocks, with a tail, and past each usual block."""
        ladders = self._each_base(lambda base: self._ladder(base, _SIZES, 1 / 8))
        squares = self._squares(self._bases[0]) if self._bases and self._subject.is_tiled else ()
        rare = itertools.chain(self._widths(), self._empty())
        yield from self._broadcast()
        yield from in_turns(rare, ladders, self._head_sizes(), ladders, squares, ladders, self._own("sizes"))

    def _longest(self, base: Variations) -> Iterator[Candidate]:
        wanted = [(lead, 3075 if self._subject.has_heads else 4099, "positive") for lead in base.leads[:1]]
        for lead in base.leads[:1] if not self._subject.is_tiled else ():
            wanted += [(lead, 8197, "last-heavy"), (lead, 16_387, "falling"), (lead, 65_539, "last-heavy")]
        for lead, size, kind in wanted:
            if base.reaches(lead, size):
                change = Change({lead: size}, kind, None if kind == "positive" else 0)
                yield from self._varied(base, change, 1 / 8, lead)
        yield from self._ladder(base, _LARGE_SIZES, 1 / 16)

    def _broadest(self, base: Variations) -> Iterator[Candidate]:
        """More programs than one group or wave has, with several along another dimension too."""
        leads = self._spanning(base)
        if self._subject.is_tiled:
            for lead in leads[:-3:-1]:
                sizes = dict.fromkeys(leads[-2:], 133) | {lead: 1100}
                yield from self._varied(base, Change(sizes), 1, lead)
            yield from self._varied(base, Change(dict.fromkeys(leads[-2:], 270), flags=1), 1 / 2)
        for lead in base.leads[1:3]:
            options = (x for x in (70_000, 1100, 530, 270) if base.affordable({lead: x}, self._limit, lead))
            for size in itertools.islice(options, 1):
                yield from self._varied(base, Change(self._blocks(base) | {lead: size}), 1 / 2, lead)
        yield from self._varied(base, Change(dict.fromkeys(base.leads[:3], 2115)), 1 / 2)

    def _far_apart(self) -> Iterator[Candidate]:
        """Offsets that 32 bits do not hold, in each dimension that can be long but the last."""
        domain = self._subject.domain
        for base in self._bases[:2] if domain.huge_offsets and not domain.contiguous else ():
            for lead in base.leads[1:4] if base.free else ():
                sizes = dict.fromkeys(base.leads[1:], 2) | {lead: 3}
                for found in self._varied(base, Change(sizes), 1 / 4, lead, "far-apart"):
                    yield Candidate(found.call.variant("", procedure=procedures.far_apart))

    def large(self) -> Iterator[Candidate]:
        """Dimensions longer than any block or grid, sums of many like terms, and the sizes of models."""
        yield from self._far_apart()
        for base in self._bases[:1]:
            longest = [self._longest(base)] * (1 if self._subject.is_tiled else 3)
            yield from in_turns(*longest, self._broadest(base))
        corners = (x for n in range(24) for x in self._from_space(f"corner={n}", large=True))
        others = in_turns(*(self._longest(base) for base in self._bases[1:]))
        yield from in_turns(self._own("model-sizes"), corners, others)

    def _in_layouts(self, base: Variations) -> Iterator[Candidate]:
        operands = base.base.operands
        options = [[{n: layout} for layout in self._layouts_of(x)] for n, x in enumerate(operands[:6])]
        alike = [
            {n: layout for n, x in enumerate(operands) if layout in self._layouts_of(x)}
            for layout in self._layouts_of(operands[0])
        ]
        square = [(dict.fromkeys(self._spanning(base), 19), 1 / 4)] if self._subject.has_heads else []
        for sizes, share in (({}, 1 / 4), *square, (self._blocks(base), 1)):
            for number, chosen in enumerate(in_turns(*options, alike)):
                yield from self._varied(base, Change(sizes, layouts=chosen, flags=number), share)

    def layouts(self) -> Iterator[Candidate]:
        """Each operand alone in each layout, and all together."""
        return in_turns(self._each_base(self._in_layouts), self._own("layouts"))

    def _repeated(self, base: Variations) -> Iterator[Candidate]:
        chosen = [procedures.after_other_data, procedures.before_other_data]
        chosen += [procedures.after_other_scalars] if base.has_floats else []
        for number, procedure in enumerate(chosen * 2):
            # No other call has this shape, so a cache starts without it.
            sizes = dict.fromkeys(self._spanning(base)[: 1 + self._subject.has_heads], 19 + 2 * number)
            kind = "small" if procedure is procedures.after_other_scalars and number < 3 else ORDINARY
            name = procedure.__name__.replace("_", "-")
            for found in self._varied(base, Change(sizes, kind), 1 / 3, next(iter(sizes), None), name):
                yield Candidate(found.call.variant("", procedure=procedure))

    def state(self) -> Iterator[Candidate]:
        """Nothing is kept by shape, address or scalars, and a later call leaves an earlier result alone."""
        return self._each_base(self._repeated)

    def _from_space(self, name: str, *, large: bool = False) -> Iterator[Candidate]:
        rng = Random(ids.seed(self._subject.op, self._dtype, name))
        for call in self._inside(self._subject.drawn(self._dtype, rng, name, large=large)):
            movable = [x for x in call.operands if x.layout is PLAIN and rng.random() < 1 / 3]
            chosen = {
                x: in_layout(x, _any_of([PLAIN, *(y for y in self._layouts_of(x) if not y.overlaps)], rng))
                for x in movable
            }
            if self._subject.cost(call) <= self._limit:
                yield Candidate(_with_operands(call, chosen), is_varied=False)

    def drawn(self, name: str, kinds: Sequence[str] = tuple(KINDS)) -> Iterator[Candidate]:
        """At most one call, which depends on its name alone."""
        rng = Random(ids.seed(self._subject.op, self._dtype, name, "varied"))
        if self._subject.kernel.like and (rng.random() < 1 / 2 or not self._bases):
            yield from self._from_space(name)
        elif self._bases:
            base = _any_of([self._bases[0], *self._bases], rng)
            sizes = {lead: _any_of(_SIZES, rng) for lead in base.leads[:3]}
            if self._subject.has_heads:
                sizes |= {x: _any_of(_HEADS, rng) for x in base.families if x not in base.leads}
            operands = enumerate(base.base.operands)
            chosen = {
                n: _any_of([PLAIN, *self._layouts_of(x)], rng) for n, x in operands if rng.random() < 0.4
            }
            kind, target = _any_of(kinds, rng), _any_of([None, 0, *base.free], rng)
            change = Change(sizes, kind, target, chosen, _any_of((1, 1, *_SCALES), rng), index_below(8, rng))
            for found in self._varied(base, change, rng.random() / 2, _any_of([None, *sizes], rng), name):
                yield replace(found, call=found.call.variant("", label=name))

    def combinations(self) -> Iterator[Candidate]:
        """Sizes, values, scalars and layouts drawn together, from the operator's space too."""
        return (found for number in range(_MOST_DRAWN) for found in self.drawn(f"drawn={number}"))

    def backward(self) -> Iterator[Candidate]:
        """Gradients are right in all of the above, from any incoming gradient, and for each input alone."""

        def passes(base: Variations) -> Iterator[Candidate]:
            for found in self._varied(base, Change(), 1 / 12):
                yield found
                for layout in (layouts.EXPANDED, layouts.TRANSPOSED, layouts.SLICED, layouts.STRIDED):
                    yield Candidate(found.call.variant(f"incoming={layout.name}"), incoming=layout)
                for only in range(min(len(base.free), 3) if len(base.free) > 1 else 0):
                    yield Candidate(found.call.variant(f"only={only}"), only=only)
            for scale in _SCALES[:2] if base.has_floats else ():
                yield from self._varied(base, Change(scale=scale, flags=1), 1 / 8)

        def summed(base: Variations) -> Iterator[Candidate]:
            """A weight's gradient as a sum of equal terms, whose roundings in 16 bits do not cancel."""
            is_summed = len({x.shape for x in base.base.operands}) > 1 and self._dtype in dtypes.HALVES
            for lead in base.leads[1:2] if is_summed else ():
                for found in self._varied(base, Change({lead: 300}, "equal-rows"), 1 / 2, lead):
                    yield replace(found, incoming=layouts.EXPANDED)

        sources = [
            self._each_base(passes),
            in_turns(*map(summed, self._bases[:1])),
            ladders := self._each_base(lambda base: self._ladder(base, _BACKWARD_SIZES, 1 / 20)),
            self._each_base(lambda base: self._kinds(base, SMOOTH[1:])),
            self._each_base(self._in_layouts),
            ladders,
            in_turns(self.state(), self._own("typical", "arguments")),
        ]
        drawn = (found for number in range(_MOST_DRAWN) for found in self.drawn(f"drawn={number}", SMOOTH))
        for found in itertools.chain(in_turns(*sources), drawn):
            if not any(x.layout.overlaps for x in found.call.operands):
                yield replace(found, incoming=found.incoming or PLAIN)


#: For each axis: its calls, its budget in float32 at `standard`, and the share that one call may have.
AXES: dict[str, tuple[Callable[[Axes], Iterator[Candidate]], int, float]] = {
    "typical": (Axes.typical, 450, 1 / 4),
    "state": (Axes.state, 300, 1 / 3),
    "values": (Axes.values, 1700, 1 / 10),
    "sizes": (Axes.sizes, 2300, 1 / 13),
    "layouts": (Axes.layouts, 1100, 1 / 12),
    "large": (Axes.large, 2400, 1 / 4),
    COMBINATIONS: (Axes.combinations, 800, 1 / 8),
    BACKWARD: (Axes.backward, 1800, 1 / 5.5),
}


def default_dtypes(supported: Sequence[torch.dtype], *, interpreted: bool) -> list[torch.dtype]:
    """Triton's interpreter has no arithmetic in bfloat16."""
    usual = [torch.float32, torch.float16, *([] if interpreted else [torch.bfloat16])]
    for options in (usual, [torch.int32, torch.int64], dtypes.ALL):
        if found := [dtype for dtype in options if dtype in supported]:
            return found[:3]
    return []
