"""Factors of every space that leave the values alone, and so share a reference: form and layouts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from random import Random

from torchstone.accuracy.expected import Expected, Reference
from torchstone.catalogue import variants
from torchstone.catalogue.calls import Call, Form
from torchstone.catalogue.covering import index_below
from torchstone.catalogue.picking import Pick
from torchstone.core.arrays import Array, leaves
from torchstone.core.composed_layouts import MOST_RANK, composed, order_of, with_repeats
from torchstone.core.layouts import CHANNELS_LAST, CONJ, DENSE, NEG, PLAIN, Layout, Shape

#: With more operands than this, those of one argument share a factor.
_MOST_FACTORS = 5
#: By class and rank, the layout that an operand of the call was last given.
_Last = dict[tuple[str, int], str]


def _any_of(options: Sequence[str], rng: Random) -> str:
    return options[index_below(len(options), rng)]


def _order(shape: Shape, rng: Random) -> str:
    """Those of real models come up most: channels-last, a transposed matrix, heads split from features."""
    rank = len(shape)
    shuffled = "order" + "".join(map(str, sorted(range(rank), key=lambda _: rng.random())))
    usual = {2: ["transposed"] * 7, 3: ["transposed", "order102"], 4: ["order0213"]}.get(rank, [])
    name = _any_of([shuffled, "transposed", *usual, *["channels-last"] * 3 * (rank in (4, 5))], rng)
    order = order_of(name, rank)
    if order == tuple(range(rank)):
        return "transposed" if rank == 2 else "order" + "".join(map(str, reversed(order)))
    return next(
        (x for x in ("transposed", "channels-last") if composed(x, rank) and order_of(x, rank) == order), name
    )


def _gap(order: Shape, rng: Random) -> str:
    """A slice of the outermost dimension leaves no gap. One of the innermost is the commonest."""
    dim = order[-1] if rng.random() < 1 / 3 else order[index_below(len(order), rng)]
    return f"{'step' if dim == order[0] else _any_of(('pad', 'half', 'step'), rng)}{dim}"


def _invent(name: str, shape: Shape, lazy: Sequence[str], rng: Random) -> str:
    offset = f"offset{_any_of(('1', '3', '8', '64'), rng)}"
    if name == "offset":
        return offset
    order = _order(shape, rng) if name != "sliced" and len(shape) > 1 else None
    parts = [order, _gap(order_of(order, len(shape)), rng) if name != "permuted" else None]
    if name != "permuted" and rng.random() < (1 / 2 if name == "mixed" else 1 / 4):
        parts.append(offset)
    if name == "mixed" and lazy and rng.random() < 1 / 4:
        parts.append(_any_of(lazy, rng))
    return ".".join(filter(None, parts))


def _classes(rank: int, *, finely: bool) -> dict[str, tuple[str, ...]]:
    """The kinds of layout in each class."""
    if not 0 < rank <= MOST_RANK:
        return {"plain": ("plain",), "offset": ("offset",)}
    views = ("offset", "sliced", "mixed") if rank > 1 else ("offset", "sliced")
    classes: dict[str, tuple[str, ...]] = {"plain": ("plain",)}
    classes |= {name: (name,) for name in views} if finely else {"view": views}
    return classes | {"permuted": ("permuted",)} if rank > 1 else classes


def _groups(call: Call) -> dict[str, list[Array]]:
    """The operands of each factor of layout. Incoming gradients share one, whatever operands precede them."""
    origin = call.origin
    groups = [[x] for x in origin.operands]
    if len(groups) > _MOST_FACTORS:
        owned: dict[Array, int] = {}
        for number, argument in enumerate((*origin.args, *origin.kwargs.values())):
            owned = {x: number for x in leaves(argument) if isinstance(x, Array)} | owned
        groups = [[x for x in origin.operands if owned[x] == number] for number in sorted({*owned.values()})]
        groups[_MOST_FACTORS:] = [[x for group in groups[_MOST_FACTORS:] for x in group]]
    named = {f"layout{number}": group for number, group in enumerate(groups)}
    return named | {"layout-incoming": call.args[2]} if call.derived_from else named


def _named(name: str, calls: Iterator[Call]) -> dict[str, Call]:
    return {name: call} if (call := next(calls, None)) else {}


class Passing:
    """The ways to pass the arguments of one call. `repeats` are the dimensions with a stride of 0.

    Layouts have three classes, or `finely` five.
    """

    def __init__(
        self, call: Call, answer: Reference, repeats: Mapping[Array, Shape], *, finely: bool
    ) -> None:
        self._call, self._answer, self._repeats, self._finely = call, answer, repeats, finely

    @cached_property
    def _forms(self) -> dict[str, dict[str, Call]]:
        call, answer = self._call, self._answer
        forms = {"function": {"function": call}}
        if call.derived_from or call.form is not Form.FUNCTION:
            return forms
        forms["function"] |= _named("method", variants.as_method(call))
        if not any(
            x in self._repeats or x in call.layouts for x in leaves(call.args[:1]) if isinstance(x, Array)
        ):
            forms["inplace"] = _named("inplace", variants.in_place(call, answer, PLAIN))
        return forms | {"out": _named("out", variants.into_out(call, answer, DENSE))}

    @cached_property
    def _targets_can_be_views(self) -> bool:
        return any(variants.in_place(self._call, self._answer, DENSE))

    @cached_property
    def _groups(self) -> dict[str, list[Array]]:
        call = self._call
        groups = {} if call.op.traits.layout_sensitive else _groups(call)
        return {
            name: [x for x in group if not x.host and call.layout_of(x) is PLAIN]
            for name, group in groups.items()
        }

    def picked(self, pick: Pick) -> Call:
        call = pick.among("form", self._forms)
        targets = list(leaves(call.args[0])) if call.form is Form.INPLACE else []
        chosen = dict(call.layouts)
        last = {
            ("permuted", x.ndim): CHANNELS_LAST.name
            for x in call.operands
            if call.layout_of(x) is CHANNELS_LAST
        }
        for factor, group in self._groups.items():
            if movable := [x for x in group if x not in targets or self._targets_can_be_views]:
                model = max(movable, key=lambda x: x.ndim)
                is_read = not any(x.written or x in targets or x is call.kwargs.get("out") for x in movable)
                lazy = [x.name for x in (CONJ, NEG) if is_read and all(x.suits((), y.dtype) for y in movable)]
                name = self._pick_layout(pick, factor, model.shape, lazy, last)
                chosen |= {x: layout for x in movable if (layout := self._layout(name, x)) is not PLAIN}
        call = call.variant("", layouts=chosen)
        if call.form is Form.OUT:
            shape = next(x.shape for x in self._answer.outputs if isinstance(x, Expected))
            call.out_layout = composed(self._pick_layout(pick, "out", shape, (), last), len(shape)) or PLAIN
        return call

    def _layout(self, name: str, operand: Array) -> Layout:
        dims = self._repeats.get(operand, ())
        fitting = name if composed(name, operand.ndim) else "plain"
        return composed(with_repeats(fitting, dims), operand.ndim) or PLAIN

    def _pick_layout(self, pick: Pick, factor: str, shape: Shape, lazy: Sequence[str], last: _Last) -> str:
        """Kernels have paths for operands that are alike, so half take the `last` layout of their class."""
        classes = _classes(len(shape), finely=self._finely)

        def is_valid(text: str) -> bool:
            layout = composed(text, len(shape))
            return layout is not None and not layout.overlaps and layout.lazy in (None, *lazy)

        def invent(name: str, rng: Random) -> str:
            if name == "plain":
                return _any_of(("plain", "dense"), rng) if factor == "out" else name
            before = last.get((name, len(shape)))
            if not (before and rng.random() < 1 / 2 and is_valid(before)):
                last[name, len(shape)] = _invent(_any_of(classes[name], rng), shape, lazy, rng)
            return last[name, len(shape)]

        return pick.invented(factor, tuple(classes), "plain", invent, is_valid)
