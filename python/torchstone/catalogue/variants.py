"""The generic axes: other layouts, forms and scalars for any operator's call."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, Reference, exact
from torchstone.catalogue.calls import Call, Form
from torchstone.core import dtypes, ids, layouts
from torchstone.core.arrays import Array, leaves
from torchstone.core.layouts import DENSE, PLAIN, Layout
from torchstone.core.pieces import pieces

#: Every pair of these meets on every pair of operands.
_PAIRED = (layouts.MISALIGNED, layouts.TRANSPOSED, layouts.STRIDED, layouts.BROADCAST, layouts.CONJ)
#: Operands past this many are varied only together with the others.
_MOST_OPERANDS = 5


def _can_have(operand: Array, layout: Layout) -> bool:
    if operand.written and (layout.lazy or layout.overlaps):
        return False
    movable = not operand.host and operand.layout is PLAIN
    return (
        movable
        and (operand.broadcastable or not layout.overlaps)
        and layout.suits(operand.shape, operand.dtype)
    )


def _repeat_elements(chosen: Mapping[Array, Layout], x: Any) -> Any:
    if not isinstance(x, Array) or x not in chosen or not chosen[x].overlaps:
        return x
    kept = tuple(slice(None) if stride else slice(1) for stride in chosen[x].strides(x.shape))
    return x.with_values(np.broadcast_to(x.data[kept], x.shape).copy())


def laid_out(call: Call, name: str, chosen: Mapping[Array, Layout]) -> Iterator[Call]:
    """`call` with these layouts on the operands that can have them; nothing if none can."""
    chosen = {operand: layout for operand, layout in chosen.items() if _can_have(operand, layout)}
    if chosen and not call.op.traits.layout_sensitive:
        variant = call.variant(name, layouts={**call.layouts, **chosen})
        overlapping = any(layout.overlaps for layout in chosen.values())
        yield variant.mapped("", partial(_repeat_elements, chosen)) if overlapping else variant


def uniformly(call: Call, layout: Layout) -> Iterator[Call]:
    """`call` with one layout on all operands."""
    return laid_out(call, layout.name, dict.fromkeys(call.operands, layout))


def layout_variants(call: Call, *, thorough: bool) -> Iterator[Call]:
    """Each layout on all operands at once; if `thorough`, also on each alone, and each pair on each two."""
    for layout in layouts.READABLE:
        yield from uniformly(call, layout)
    operands = list(enumerate(call.operands[:_MOST_OPERANDS]))
    if not thorough or len(operands) < 2:
        return
    for (position, operand), layout in itertools.product(operands, layouts.READABLE):
        yield from laid_out(call, f"{position}={layout.name}", {operand: layout})
    # An orthogonal array: as 5 is prime, any two of its columns hold every pair of layouts once.
    for start, step in itertools.product(range(len(_PAIRED)), range(1, len(_PAIRED))):
        row = {x: _PAIRED[(start + step * position) % len(_PAIRED)] for position, x in operands}
        if sum(_can_have(x, layout) for x, layout in row.items()) > 1:
            yield from laid_out(call, "+".join(layout.name for layout in row.values()), row)


def as_method(call: Call) -> Iterator[Call]:
    if "method" in call.forms and call.args and isinstance(call.args[0], Array):
        yield call.variant("method", function=call.forms["method"])


def _can_hold(target: Array, output: Expected) -> bool:
    """In place, a truth value or a wider integer is cast to the dtype of the target."""
    integers = target.dtype in dtypes.INTEGERS and output.dtype in dtypes.INTEGERS
    definite = output.is_exact and not output.alternatives
    return target.dtype == output.dtype or (definite and (integers or output.dtype == torch.bool))


def in_place(call: Call, reference: Reference, layout: Layout) -> Iterator[Call]:
    """`x.op_(…)` with `x` in this layout, where the result fits `x`."""
    if "inplace" not in call.forms or not call.args or reference.updates:
        return
    if layout.lazy and isinstance(call.args[0], list):  # the dispatcher refuses to write to such a list
        return
    targets, outputs = list(leaves(call.args[0])), reference.outputs
    others = set(map(id, leaves((call.args[1:], call.kwargs))))
    if len(targets) != len(outputs) or (layout is not PLAIN and call.op.traits.layout_sensitive):
        return
    for target, output in zip(targets, outputs, strict=True):
        if not isinstance(target, Array) or not isinstance(output, Expected) or target.host:
            return
        fits = target.shape == output.shape or (output.aliasing is target and layout is PLAIN)
        shared = id(target) in others and layout is not PLAIN
        if not fits or shared or not _can_hold(target, output) or target.layout is not PLAIN:
            return
    if any(target.dtype != output.dtype for target, output in zip(targets, outputs, strict=True)):
        if reference.has_several_results or "dtype" in call.kwargs:
            return
        (target,), (output,) = targets, outputs
        cast = exact(output.values, target.dtype).unspecified_where(output.unspecified)
        call = call.variant("", expected=Reference(cast, reference.kind))
    chosen = {target: layout for target in targets if _can_have(target, layout)}
    if chosen or layout is PLAIN:
        yield call.variant(
            "inplace" if layout is PLAIN else f"inplace={layout.name}",
            function=call.forms["inplace"],
            form=Form.INPLACE,
            layouts={**call.layouts, **chosen},
        )


def into_out(call: Call, reference: Reference, layout: Layout) -> Iterator[Call]:
    """`op(…, out=…)` with outputs in this layout; plain ones start empty and must be resized."""
    outputs = reference.outputs
    if "out" not in call.forms or "out" in call.kwargs or not call.takes_out or not outputs:
        return
    suited = sum(isinstance(x, Expected) and layout.suits(x.shape, x.dtype) for x in outputs)
    if layout.lazy and (call.op.traits.list_out or suited > 1):  # the dispatcher takes one lazy output
        return
    if suited and all(isinstance(output, Expected) and not output.host for output in outputs):
        name = "out" if layout is PLAIN else f"out={layout.name}"
        yield call.variant(name, form=Form.OUT, out_layout=layout, several_outs=reference.has_several_results)


def writing_variants(call: Call, reference: Reference, form: Form, *, thorough: bool) -> Iterator[Call]:
    """The in-place or `out=` form with its target in some layouts; if `thorough`, in all, and in pairs."""
    write = in_place if form is Form.INPLACE else into_out
    targets = (DENSE, *layouts.WRITABLE) if thorough else (layouts.STRIDED, layouts.MISALIGNED)
    for layout in (PLAIN, *targets):
        yield from write(call, reference, layout)
    if not thorough:
        return
    written = set(map(id, leaves(call.args[:1]))) if form is Form.INPLACE else set()
    sources = [operand for operand in call.operands if id(operand) not in written]
    for source in (*_PAIRED[:3], layouts.CHANNELS_LAST):
        for varied in laid_out(call, source.name, dict.fromkeys(sources, source)):
            for layout in (
                DENSE,
                source,
                layouts.TRANSPOSED if source is layouts.STRIDED else layouts.STRIDED,
            ):
                yield from write(varied, reference, layout)


def all_alike(call: Call, reference: Reference) -> Iterator[Call]:
    """One layout on all operands and on the target, in each form."""
    for layout in (layouts.TRANSPOSED, layouts.SLICED):
        for varied in uniformly(call, layout):
            yield varied
            yield from in_place(varied, reference, layout)
            yield from into_out(varied, reference, layout)


def as_pieces(call: Call, reference: Reference, kind: str) -> Iterator[Call]:
    """All operands are pieces of this kind. So is the target of each form, if it has only one."""
    chosen = {x: piece for x in call.operands if (piece := pieces(x.shape).get(kind))}
    yield from laid_out(call, kind, chosen)
    output, *others = reference.outputs or [None]
    if isinstance(output, Expected) and not others and (piece := pieces(output.shape).get(kind)):
        for form, write in {"inplace": in_place, "out": into_out}.items():
            for variant in write(call, reference, piece):
                yield variant.variant("", label=f"{call.label}@{form}={kind}")


def with_unit_batch(call: Call) -> Iterator[Call]:
    """An elementwise call with two more dimensions, of size 1, at the front of its operands."""

    def raised(x: Any) -> Any:
        return x.with_values(x.data[None, None]) if isinstance(x, Array) and x.ndim else x

    is_plain = all(call.layout_of(x) is PLAIN for x in call.operands)
    if call.op.traits.elementwise and is_plain and not any(isinstance(x, list) for x in call.args):
        yield call.mapped("unit-batch", raised)


def in_dtype(call: Call, dtype: torch.dtype, other: torch.dtype) -> Iterator[Call]:
    """`call` with `other` wherever it has `dtype`, and the nearest values that are not negative."""

    def changed(x: Any) -> Any:
        if not isinstance(x, Array) or x.dtype != dtype:
            return other if x is dtype else x
        sizes = np.minimum(np.abs(np.nan_to_num(x.data.astype(np.complex128))), 100)
        return x.like(dtypes.convert(sizes if dtypes.is_inexact(other) else np.ceil(sizes), other), other)

    if any(changed(x) is not x for x in leaves((call.args, call.kwargs))):
        yield call.mapped(dtypes.name_of(other), changed)


def onto_itself(call: Call, reference: Reference) -> Iterator[Call]:
    """`x.op_(x)`, for an elementwise call that has one tensor in two places."""
    if call.op.traits.keeps_format and len(call.args) > 1 and call.args[0] is call.args[1]:
        yield from in_place(call, reference, PLAIN)


def one_variant(call: Call, reference: Reference) -> Iterator[Call]:
    """One other layout or form, chosen by the call's name, so that a series of calls meets them all."""
    options: list[Iterable[Call]] = [
        *(uniformly(call, layout) for layout in layouts.WRITABLE if not layout.lazy),
        *(write(call, reference, to) for write in (in_place, into_out) for to in (DENSE, layouts.STRIDED)),
    ]
    first = ids.seed(call.label, *(operand.dtype for operand in call.operands[:1])) % len(options)
    return itertools.islice(itertools.chain(*options[first:], *options[:first]), 1)


def nearby_scalars(call: Call) -> Iterator[Call]:
    """`call` with its float arguments moved a little, by amounts that a sloppy cache key would miss."""

    def is_float(x: Any) -> bool:
        return type(x) is float and math.isfinite(x)

    def nudge(amount: float, x: Any) -> Any:
        return (x * (1 - amount) if x else amount) if is_float(x) else x

    # Only its family knows whether an operator takes other values, as a dropout of 0 may be the only one.
    movable = call.op.family and not call.op.traits.fixed_scalars
    if movable and any(map(is_float, leaves((call.args, call.kwargs)))):
        for power in (23, 13, 4):
            yield call.mapped(f"scalars-2^-{power}", partial(nudge, 2.0**-power))


def repeated(call: Call, reference: Reference, elements: int) -> Call:
    """`call` with its batched operands repeated until one, or a result, has more than so many elements."""
    return call.variant("", repeats=elements // _block(call, reference) + 2)


def with_rows(call: Call, reference: Reference, rows: int, most_elements: int) -> Iterator[Call]:
    """`call` repeated until it has more than so many rows, unless a tensor would be too large."""
    repeats = rows // next(x.shape[0] for x in call.operands if x.batched) + 1
    if repeats * _block(call, reference) <= most_elements:
        yield call.variant(f"rows={rows}", repeats=repeats)


def _block(call: Call, reference: Reference) -> int:
    results = (output for output in reference.outputs if output is not None)
    tensors = [*(operand for operand in call.operands if operand.batched), *results]
    return max(math.prod(tensor.shape) for tensor in tensors)
