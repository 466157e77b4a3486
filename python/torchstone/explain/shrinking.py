"""Takes from a failing call all that the failure can do without, and names what it cannot."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from torchstone.catalogue.calls import Call, Form
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array
from torchstone.core.composed_layouts import in_words
from torchstone.core.dtypes import Data
from torchstone.core.layouts import DENSE, OFFSET, PLAIN, Layout
from torchstone.core.literals import literal
from torchstone.core.pieces import Piece
from torchstone.core.vocabulary import Symptom
from torchstone.explain.bisection import least_failing
from torchstone.explain.conjunction import Conjunction
from torchstone.explain.recorded_sizes import shrink_sizes
from torchstone.explain.trials import Retrace, Trials
from torchstone.judge.errands import Finding

FAILS, PASSES = Finding.FAILS, Finding.PASSES
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
#: Operands past so many, as in the lists of foreach operators, are changed only all at once.
_MOST_OPERANDS = 8
_LAYOUT_WORDS = {
    "dense": "is a view", "offset": "has an offset", "misaligned": "has a misaligned offset",
    "sliced": "has gaps between its rows", "broadcast": "has a stride of 0", "expanded": "has strides of 0",
    "conj": "is lazily conjugated", "neg": "is lazily negated",
}  # fmt: skip


def _name(call: Call, position: int) -> str:
    if len(call.operands) == 1:
        return "the operand"
    if call.derived_from and call.operands[position] in call.args[2]:
        return "the incoming gradient" if call.derived_from[0] == "backward" else "a tangent"
    return f"the {_ORDINALS[position]} operand" if position < len(_ORDINALS) else f"operand {position + 1}"


def _has_one_shape(layout: Layout) -> bool:
    return isinstance(layout, Piece) or layout.name.startswith("strides=")


def _words(layout: Layout) -> str:
    if layout.name not in _LAYOUT_WORDS and (parts := in_words(layout.name)):
        return " and ".join(parts)
    explicit = layout.name.startswith("strides=")
    return f"has {layout.name}" if explicit else _LAYOUT_WORDS.get(layout.name, f"is {layout.name}")


def _holding(call: Call, change: Callable[[Array], Data]) -> Call:
    """`call` with other values or shapes, and with the same layouts."""
    return call.mapped("", lambda x: x.with_values(change(x)) if isinstance(x, Array) else x)


class Shrinker:
    def __init__(self, trials: Trials | Retrace, *, own: bool) -> None:
        """With `own`, the reference is the operator's oracle's, which can judge other arguments too."""
        self._trials, self._own = trials, own

    @property
    def _call(self) -> Call:
        return self._trials.best.call

    def shrink(self) -> list[str]:
        """The conditions. The call is left in `trials.best`."""
        if self._call.point:
            return self._of_combination()
        if self._call.resizable:
            return [*shrink_sizes(self._trials), *self._layouts()]
        found = [*self._repeats(), *self._form(), *self._layouts()]
        if self._own and self._call.repeats == 1:
            found += self._keywords()
            self._try_ones(range(len(self._call.operands)))
            found += [*self._sizes(), *self._values()]
        return found

    def _of_combination(self) -> list[str]:
        """Its space knows which sizes and arguments go together."""
        found = Conjunction(self._trials).shrink()
        found += [*self._form(), *self._layouts()]
        # Values that are repeated for a stride of 0 have to stay so.
        if self._own and not any(layout.overlaps for layout in self._call.layouts.values()):
            self._try_ones(range(len(self._call.operands)))
            found += self._values()
        return found

    def _form(self) -> Iterator[str]:
        call = self._call
        if call.form is Form.FUNCTION and call.function is not call.op.forms.get("method"):
            return
        plain = call.op.bind(call.variant("", form=Form.FUNCTION, out_layout=PLAIN))
        if self._trials.same_arguments(plain) is PASSES:
            yield "only " + {Form.INPLACE: "in place", Form.OUT: "with out="}.get(call.form, "as a method")

    def _simplest(self, layout: Layout, laid_out: Callable[[Layout], Call]) -> Layout | None:
        """The layout that the failure needs; None if it needs none, or if that cannot be told."""
        # Only a view has storage around it that could be written.
        least = DENSE if self._trials.best.mismatch.symptom is Symptom.OUTSIDE_VIEW else PLAIN
        if layout in (PLAIN, least) or self._trials.same_arguments(laid_out(least)) is not PASSES:
            return None
        simpler = [OFFSET, layouts.MISALIGNED] if layout.offset else []
        for other in simpler[: simpler.index(layout)] if layout in simpler else simpler:
            if self._trials.same_arguments(laid_out(other)) is FAILS:
                return other
        return layout

    def _layouts(self) -> Iterator[str]:
        operands = self._call.operands
        if self._call.op.traits.layout_sensitive or self._trials.best.mismatch.symptom is Symptom.STRIDES:
            return
        if needed := self._simplest(self._call.out_layout, lambda x: self._call.variant("", out_layout=x)):
            yield f"only when out= {_words(needed)}"
        if len(operands) > _MOST_OPERANDS and self._call.layouts:
            if self._trials.same_arguments(self._call.variant("", layouts={})) is PASSES:
                yield "only when the operands are views"
            return
        for position, operand in enumerate(operands):

            def laid_out(layout: Layout, operand: Array = operand) -> Call:
                return self._call.variant("", layouts={**self._call.layouts, operand: layout})

            if needed := self._simplest(self._call.layout_of(operand), laid_out):
                yield f"only when {_name(self._call, position)} {_words(needed)}"

    def _keywords(self) -> Iterator[str]:
        for key in list(self._call.kwargs):
            value = self._call.kwargs[key]
            if (
                key not in ("dtype", "device")
                and self._trials.other_arguments(self._call.without(key)) is PASSES
            ):
                yield f"only with {key}" + ("" if isinstance(value, Array) else f"={literal(value)}"[:60])

    def _repeats(self) -> Iterator[str]:
        call = self._call
        if call.repeats == 1:
            return
        least = least_failing(
            0, call.repeats, lambda n: self._trials.same_arguments(call.variant("", repeats=n))
        )
        if least:
            block = max(operand.size for operand in call.operands if operand.batched)
            yield f"from {self._call.repeats * block:,} elements; {least * block:,} pass"

    def _sizes(self) -> Iterator[str]:
        """Dimensions of one size mostly have to stay equal, so they shrink together."""
        call = self._call
        flat = len({x.shape for x in call.operands}) == 1 and call.operands[0].ndim > 1
        if flat and call.op.traits.elementwise and all(call.layout_of(x) is PLAIN for x in call.operands):
            self._trials.other_arguments(_holding(call, lambda x: x.data.reshape(-1)))
        needed: set[int] = set()
        for size in sorted({n for x in self._call.operands for n in x.shape if n > 1}, reverse=True):
            # One that has shrunk to this size would shrink along, and its limit be laid to another dimension.
            if size not in needed and any(size in x.shape for x in self._call.operands):
                yield from self._size(size, needed)

    def _size(self, size: int, needed: set[int]) -> Iterator[str]:
        call = self._call
        dims = [
            (position, dim)
            for position, x in enumerate(call.operands)
            for dim, n in enumerate(x.shape)
            if n == size
        ]

        def window(start: int, count: int) -> Finding:
            for strict in (True, False):
                cut = _cut(call, size, slice(start, start + count), strict=strict)
                if (found := self._trials.other_arguments(cut)) is not Finding.NOTHING:
                    return found
            return Finding.NOTHING

        start, count = 0, size
        while count > 1:
            half = count // 2
            if (front := window(start, half)) is FAILS:
                count = half
            elif window(start + half, count - half) is FAILS:
                start, count = start + half, count - half
            else:
                if front is not PASSES:
                    return
                passing = least_failing(half, count, lambda n, start=start: window(start, n))  # type: ignore[misc]
                position, dim = dims[0]
                if (count := self._call.operands[position].shape[dim]) > 2:
                    needed.add(count)
                    has_several = call.operands[position].ndim > 1
                    where = f" along dimension {dim} of {_name(call, position)}" if has_several else ""
                    yield f"from {count:,} elements{where}; {passing:,} pass"
                return

    def _try_ones(self, positions: range) -> Finding:
        chosen = [x for x in self._call.operands[positions.start : positions.stop] if np.any(x.data != 1)]
        if not chosen:
            return FAILS
        return self._trials.other_arguments(
            _holding(self._call, lambda x: np.ones(x.shape) if x in chosen else x.data)
        )

    def _values(self) -> Iterator[str]:
        for position in range(min(len(self._call.operands), _MOST_OPERANDS)):
            if self._try_ones(range(position, position + 1)) is FAILS:
                continue
            for kind, find in _KINDS.items():
                operand = self._call.operands[position]
                with np.errstate(all="ignore"):
                    mask = find(operand)
                if np.any(mask) and self._replace(operand, np.where(mask, 1, operand.data)) is PASSES:
                    if kind == "NaN" and self._needs_negative_nan(operand):
                        kind = "-nan, a NaN with the sign bit"
                    yield f"only when {_name(self._call, position)} holds {kind}"
                    break
            operand = self._call.operands[position]
            if operand.dtype.is_floating_point and np.any(np.modf(operand.data * 4)[0] % 1 > 0):
                self._replace(operand, np.round(operand.data * 4) / 4)

    def _needs_negative_nan(self, operand: Array) -> bool:
        values = operand.data.copy()
        for part in (values.real, values.imag) if operand.dtype.is_complex else (values,):
            part[np.isnan(part)] = np.nan
        return operand.with_values(values).bits.tobytes() != operand.bits.tobytes() and (
            self._replace(operand, values) is PASSES
        )

    def _replace(self, operand: Array, values: Data) -> Finding:
        return self._trials.other_arguments(
            _holding(self._call, lambda x: values if x is operand else x.data)
        )


def _cut(call: Call, size: int, kept: slice, *, strict: bool) -> Call:
    """Unless `strict`, indices and sizes among the other arguments shrink as well."""
    count = kept.stop - kept.start

    def cut(x: Any) -> Any:
        if not isinstance(x, Array):
            return count if not strict and type(x) is int and x == size else x
        data = x.data[tuple(kept if n == size else slice(None) for n in x.shape)]
        is_index = x.dtype in dtypes.SIGNED[2:] and x is not call.operands[0] and data.size
        return x.with_values(data % count if not strict and is_index and data.max() < size else data)

    smaller = call.mapped("", cut)
    fixed = {x: PLAIN for x in smaller.operands if _has_one_shape(smaller.layout_of(x))}
    return smaller.variant("", layouts={**smaller.layouts, **fixed})


def _magnitude(x: Array) -> Data:
    return np.abs(x.data.astype(np.complex128))


def _tiny(x: Array) -> float:
    return dtypes.format_of(x.dtype).tiny if dtypes.is_inexact(x.dtype) else 0


_KINDS: dict[str, Callable[[Array], Data]] = {
    "NaN": lambda x: x.data != x.data,
    "an infinity": lambda x: np.isinf(_magnitude(x)),
    "-0.0": lambda x: (x.data == 0) & np.signbit(x.data.real.astype(np.float64)),
    "a subnormal": lambda x: (x.data != 0) & (_magnitude(x) < _tiny(x)),
    "a magnitude past 2^24": lambda x: _magnitude(x) > 2**24,
    "a zero": lambda x: x.data == 0,
    "a negative number": lambda x: (x.data.real < 0) & (not x.dtype.is_complex),
}
