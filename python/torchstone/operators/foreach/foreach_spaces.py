"""The spaces of foreach operators: the list's length, its longest tensor, the others, and the scalars."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch

from torchstone.operators import Array, Call, Dim, Draw, Operator, Pick, Shape, array, dtypes, space, terms
from torchstone.operators.binary.arithmetic_spaces import pick_scale
from torchstone.operators.elementwise.elementwise_spaces import SPECIAL_VALUES
from torchstone.operators.elementwise.operand_choices import ordinary
from torchstone.operators.elementwise.shape_factors import element_cost, pick_count, pick_size
from torchstone.operators.foreach.foreach_calls import Foreach, ForeachMm, ordinary_number

#: What a tensor costs beside its elements.
_PER_TENSOR = 4000
_OUTER = {"none": (), "1": (1,), "2": (2,), "3": (3,), "2x2": (2, 2), "1x2x2": (1, 2, 2), "2x2x1": (2, 2, 1)}
#: Beside the longest tensor, a ragged list has these in turn.
_SMALL: tuple[Shape, ...] = ((5,), (2, 3), (), (33,), (1,), (2, 2, 1, 3), (8,))
_EMPTY: tuple[Shape, ...] = ((0,), (3, 0), (0, 2))
#: Lists of parameters, or of their gradients, under mixed precision.
_PARTNERS = (torch.float32, torch.bfloat16, torch.float64, torch.float16)
_ORDERS: dict[str, list[float]] = {"2": [2], "1": [1], "inf": [math.inf], "other": [3.5, 0, -1, -math.inf]}


def _few(family: Foreach) -> int:
    """The length of a short list. With four or five operands in all, each would have a factor of layouts."""
    return 3 if len(family.operands) == 2 or family.last_may_be else 2


def _pick_count_and_size(pick: Pick, family: Foreach, outer: int) -> tuple[int, int]:
    """A tensor costs as much as a small call, so only large calls have long lists."""
    size, lists, few = Dim("size", least=1), len(family.operands), _few(family)
    if pick.kind in (None, "large"):

        def cost(n: int, count: int) -> float:
            return (count - 1) * lists * _PER_TENSOR + element_cost(count * n * outer) * (1 + lists) / 3

        length, count = pick.sizes(size, Dim("tensors", 1, 131), cost=cost)
        return count, length
    length = pick_size(pick, size.name, lambda n: (1 + lists) * n * outer)
    return pick_count(pick, "tensors", {"any": (few, few, 1)}), length


def _pick_entries(
    op: Operator, dtype: torch.dtype, pick: Pick, *, may_be_empty: bool = True
) -> list[tuple[Shape, torch.dtype]]:
    """The shape and dtype at each place of the lists."""
    outer = pick.detail("outer", _OUTER)
    family = cast(Foreach, op.family)
    count, size = _pick_count_and_size(pick, family, math.prod(outer))
    partners = [
        x for x in (dtypes.COMPLEX if dtype.is_complex else _PARTNERS) if x != dtype and x in op.dtypes("cpu")
    ]
    classes = {
        "alike": ["alike"],
        "ragged": ["ragged"],
        "empty": ["empty"] * may_be_empty,
        "dtypes": {dtypes.name_of(x): x for x in partners},
    }
    others = pick.among("others", cast(Any, classes))
    if others == "alike":
        return [((*outer, size), dtype)] * count
    entries = [(_SMALL[(size + n) % len(_SMALL)], dtype) for n in range(count if count > 1 else _few(family))]
    place = pick.detail("longest", {"first": 0, "last": len(entries) - 1, "middle": len(entries) // 2})
    for n in range((place + 1) % 2, len(entries), 2):
        if others == "empty":
            entries[n] = _EMPTY[(size + n) % len(_EMPTY)], dtype
        elif others != "ragged":
            entries[n] = entries[n][0] or (1,), others  # or it could promote with a 0-dim scalar
    entries[place] = (*outer, size), dtype
    return entries


def _lists(op: Operator, draw: Draw, entries: Sequence[tuple[Shape, torch.dtype]]) -> list[list[Array]]:
    family = cast(Foreach, op.family)
    lists = [[ordinary(operand, draw, *entry) for entry in entries] for operand in family.operands]
    return [[x.as_written() for x in lists[0]], *lists[1:]] if family.writes else lists


def _pick_scalars(pick: Pick, dtype: torch.dtype, count: int, *, may_promote: bool) -> list[Any]:
    """Of the dtype's category, or of another. A kernel for lists of scalars holds fewer at a time."""
    kinds = {"own": dtype}
    if dtypes.is_inexact(dtype):
        kinds |= {"int": torch.int64}
    elif may_promote:
        kinds |= {"float": torch.float32}
    kind = pick.detail("scalar", kinds)
    return [ordinary_number(kind, index + 1) for index in range(count)]


def _overloads(family: Foreach, dtype: torch.dtype) -> dict[str, list[str]]:
    own = set(family.last_may_be) if family.bool_scalars or dtype != torch.bool else set()
    return {
        "lists": ["lists"],
        "scalar": ["scalar"] * ("scalar" in own) + ["scalar-base"] * family.scalar_first,
        "scalars": ["scalars"] * ("scalars" in own)
        + ["values", "values-tensor"] * (family.keyword == "value"),
        "tensor": ["0d", "cpu"] * ("tensor" in own),
    }


@space(Foreach, values=SPECIAL_VALUES, corners=12)
def foreach(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    family, entries = cast(Foreach, op.family), _pick_entries(op, dtype, pick)
    lists: list[Any] = _lists(op, draw, entries)
    overload = pick.among("overload", _overloads(family, dtype))
    # PyTorch refuses a bool scale for any other tensor.
    is_scaled = family.keyword and (dtype != torch.bool or all(x == dtype for _, x in entries))
    if overload in ("lists", "0d"):
        keywords = pick_scale(pick, dtype, family.keyword) if family.keyword and is_scaled else {}
        last = lists[-1] if overload == "lists" else array(ordinary_number(dtype, 1), dtype)
        return pick.call(*lists[:-1], last, **keywords)
    if overload == "cpu":
        return pick.call(lists[0], array(ordinary_number(dtype, 1), dtype).on_host())
    scalars = _pick_scalars(pick, dtype, len(entries), may_promote=len(lists) == 2)
    if overload.startswith("values"):
        return pick.call(*lists, scalars if overload == "values" else array(scalars, dtype).on_host())
    if overload == "scalar-base":
        return pick.call(scalars[0], lists[1])
    return pick.call(*lists[:-1], scalars if overload == "scalars" else scalars[0])


@space("_foreach_copy", values=SPECIAL_VALUES, corners=12)
def copy(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """Master weights are copied to and from a narrower dtype."""
    entries = _pick_entries(op, dtype, pick)
    targets, sources = _lists(op, draw, entries)
    kinds = (
        (*dtypes.FLOATS, torch.int32, torch.bool) if dtypes.is_inexact(dtype) else (torch.int64, torch.bool)
    )
    others = {dtypes.name_of(x): x for x in kinds if x != dtype}
    if (source := pick.among("source", {"same": {"same": dtype}, "other": others})) != dtype:
        _, sources = _lists(op, draw, [(shape, source) for shape, _ in entries])
    return pick.call(targets, sources, *[True] * pick.detail("non_blocking", (False, True)))


def _with_peaks(pick: Pick, draw: Draw, tensors: Sequence[Array], heights: Sequence[float]) -> list[Array]:
    """One element of each tensor decides its result, so no chunk can be lost unseen."""
    share = pick.detail("peak", {"anywhere": None, "last": 1.0, "first": 0.0})
    rng, peaked = draw.rng("peaks"), []
    for x, height in zip(tensors, heights, strict=True):
        data = x.data.flatten()
        if x.size:
            data[round((x.size - 1) * (rng.random() if share is None else share))] = height
        peaked.append(x.with_values(data.reshape(x.shape)))
    return peaked


@space("_foreach_norm", values=SPECIAL_VALUES, corners=24)
def norm(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    order = pick.among("ord", _ORDERS)
    entries = _pick_entries(op, dtype, pick, may_be_empty=0 <= order < math.inf)
    (tensors,) = _lists(op, draw, entries)
    heights = [2.0**-6 if order < 0 else -5 - n % 7 - math.sqrt(x.size) for n, x in enumerate(tensors)]
    is_alike = all(x == dtype for _, x in entries)
    wider = {torch.promote_types(dtype, x) for x in (dtype, torch.float32, torch.float64) if is_alike}
    given = {dtypes.name_of(x): {"dtype": x} for x in sorted(wider, key=str)}
    keywords: dict[str, Any] = pick.among("dtype", {"default": {"default": {}}, "given": given})
    return pick.call(_with_peaks(pick, draw, tensors, heights), order, **keywords)


@space("_foreach_max", values=SPECIAL_VALUES)
def maximum(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    entries = _pick_entries(op, dtype, pick, may_be_empty=False)
    shift = -60 if dtype.is_signed and pick.flag("negative") else 0
    most = 0 if dtype == torch.bool else shift + 40
    tensors = [draw.ordinary(shape, kind, shift, most) for shape, kind in entries]
    return pick.call(_with_peaks(pick, draw, tensors, [most + 1 + n % 13 for n in range(len(tensors))]))


@space(ForeachMm)
def products(op: Operator, dtype: torch.dtype, pick: Pick, draw: Draw) -> Call:
    """A device may group products of one shape, or of aligned ones."""
    count = pick.detail("tensors", (2, 1, 3))

    def cost(rows: int, inner: int, columns: int) -> float:
        return 3 * ((rows + columns) * inner + rows * columns * (2 + inner / 16))

    sizes = pick.sizes("rows", "inner", "columns", cost=cost)
    step = pick.choice("others", {"alike": 0, "ragged": 1, "aligned": 8})
    shapes = [[size + step * (n % 3) * (size <= 256) for size in sizes] for n in range(count)]
    left = [terms(draw, (rows, inner), dtype, inner) for rows, inner, _ in shapes]
    return pick.call(left, [terms(draw, (inner, columns), dtype, inner) for _, inner, columns in shapes])
