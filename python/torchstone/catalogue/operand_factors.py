"""Factors of every space that change the operands' values: special values, and repeats for a stride of 0."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch

from torchstone.catalogue.calls import Call
from torchstone.catalogue.covering import index_below
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.picking import Kind, Pick
from torchstone.catalogue.values import special_values
from torchstone.core import dtypes
from torchstone.core.arrays import Array
from torchstone.core.composed_layouts import MOST_RANK
from torchstone.core.layouts import PLAIN, Shape

#: Later operands, as in the lists of foreach operators, get neither.
_MOST_OPERANDS = 5
_NONE = "none"


def _replaced(call: Call, new: dict[Array, Array]) -> Call:
    return call.mapped("", lambda x: new.get(x, x) if isinstance(x, Array) else x)


def _specials(classes: Sequence[str], dtype: torch.dtype) -> dict[str, tuple[Any, ...]]:
    known = dict(special_values(dtype))
    if "inf" in known:
        known |= {"inf": (np.inf,), "-inf": (-np.inf,)}
    return {name: known[name] for name in classes if name in known}


def with_a_special_value(call: Call, classes: Sequence[str], pick: Pick, draw: Draw) -> Call:
    """In one element of an operand, in one line of it, or in all. Later integer operands may be indices."""
    if pick.kind not in (None, Kind.SPECIAL):
        return call
    targets = {
        str(position): x
        for position, x in enumerate(call.operands[:_MOST_OPERANDS])
        if x.broadcastable and x.size and (dtypes.is_inexact(x.dtype) or not position)
        if _specials(classes, x.dtype)
    }
    if not targets:
        return call
    position = pick.invented("special", tuple(targets), _NONE, lambda name, _: name, targets.__contains__)
    if position == _NONE:
        return call
    operand, pick.is_of_kind = targets[position], True
    values = pick.choice("value", _specials(classes, operand.dtype))
    place: list[Any] = [int(n) for n in draw.rng("special").integers(operand.shape)] if operand.ndim else []
    extent = pick.among("in", {"element": ["element"], "line": ["row", "row", "column"], "all": ["all"]})
    if extent == "all":
        place = [...]
    elif extent != "element" and place:
        place[-1 if extent == "row" else 0] = slice(None)
    data = operand.data.copy()
    data[tuple(place)] = np.resize(np.array(values, data.dtype), data[tuple(place)].shape)
    return _replaced(call, {operand: operand.with_values(data)})


def repeated_along(operand: Array, dims: Shape) -> Array:
    kept = tuple(slice(1) if dim in dims else slice(None) for dim in range(operand.ndim))
    return operand.like(np.broadcast_to(operand.data[kept], operand.shape).copy(), operand.dtype)


def pick_repeats(pick: Pick, factor: str, shape: Shape, *, surely: bool = False, like: Shape = ()) -> Shape:
    """The dimensions with a stride of 0. Operands that go together, as keys and values, often share them."""
    dims = [dim for dim, size in enumerate(shape[:MOST_RANK]) if size > 1]
    if not dims:
        return ()

    def invent(name: str, rng: Random) -> str:
        if name == _NONE:
            return name
        chosen, chance = {dims[index_below(len(dims), rng)]}, rng.random()
        if chance < 1 / 2 and like and set(like) <= set(dims):
            chosen = set(like)
        elif chance > 3 / 5:
            chosen |= {dim for dim in dims if chance > 4 / 5 or rng.random() < 1 / 2}
        return "".join(map(str, sorted(chosen)))

    def is_valid(text: str) -> bool:
        return bool(text) and text == "".join(str(dim) for dim in dims if str(dim) in text)

    text = pick.invented(factor, ("some",) if surely else (_NONE, "some"), _NONE, invent, is_valid)
    return () if text == _NONE else tuple(map(int, text))


def with_repeats(call: Call, pick: Pick, *, surely: bool) -> tuple[Call, dict[Array, Shape]]:
    """`call` with values that strides of 0 can hold, and the dimensions that are to have those."""
    if pick.kind not in (None, Kind.EXPANDED) or call.op.traits.layout_sensitive:
        return call, {}
    candidates = [
        (position, x)
        for position, x in enumerate(call.operands[:_MOST_OPERANDS])
        if x.broadcastable and x.size > 1 and x.ndim <= MOST_RANK and not (x.written or x.host)
        if call.layout_of(x) is PLAIN and x is not call.kwargs.get("out")
    ]
    new, repeats, last = dict[Array, Array](), dict[Array, Shape](), tuple[int, ...]()
    for position, x in candidates:
        is_last_chance = surely and not new and x is candidates[-1][1]
        if dims := pick_repeats(pick, f"repeat{position}", x.shape, surely=is_last_chance, like=last):
            new[x] = repeated_along(x, dims)
            repeats[new[x]] = last = dims
            pick.is_of_kind = True
    return _replaced(call, new) if new else call, repeats
