"""The foreach operators, which apply one operator to lists of tensors.

A device fuses a call only if all tensors are dense and alike, and otherwise loops. So most calls here can
be fused, and the generic layouts take them down the other path.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    PERIOD,
    Array,
    Call,
    Calls,
    Draw,
    Operator,
    Size,
    array,
    calls,
    category,
    dtypes,
    layouts,
    leaves,
    old_describe,
    special_values,
    with_special_values,
)
from torchstone.operators.elementwise.elementwise_family import Operand
from torchstone.operators.elementwise.smooth_operands import Smooth
from torchstone.operators.foreach.foreach_oracles import PER_TENSOR, UNARY
from torchstone.operators.special.special_calls import Flanks
from torchstone.operators.unary.unary_calls import OPERANDS, SECOND_ORDER, STEPS

#: CUDA gives each block this many elements, and one launch at most 110 tensors and 320 blocks.
CHUNK = 65536
_MANY = [1 + 5 * index % 13 for index in range(115)]
_LONG_LIST_DTYPES = (torch.float32, torch.bfloat16, torch.int32)
_SHAPE_LISTS: dict[str, Sequence[Size]] = {
    "one-tensor": [67],
    "ranks": [(), (3, 1, 5), (2, 1, 2, 3, 1, 2, 2, 3)],
    "some-empty": [0, 9, (3, 0), 129, 0],
    "all-empty": [(0, 3), 0],
}
_CLASSES = ("zero", "subnormal", "halves", "wide", "min", "max", "inf", "nan")
_IN_EVERY_OVERLOAD = ("wide", "nan")


def _number(dtype: torch.dtype, index: int = 0) -> Any:
    """Of the dtype's category. Ordinary values never tie with them, and their period divides no batch."""
    step = index % 7
    return (step % 2 == 0, 2 + step, 0.53 + step / 2, complex(0.53 + step / 2, -0.6))[category(dtype)]


def _periodic(operand: Operand, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
    if not isinstance(size, int) or size <= PERIOD:
        return operand.ordinary(draw, size, dtype)
    period = operand.ordinary(draw, PERIOD, dtype)
    return replace(period, data=np.resize(period.data, size))


@dataclass(frozen=True)
class Foreach:
    """The calls of an operator that takes one list of tensors for each of `operands`."""

    operands: Sequence[Operand]
    #: What else the last list can be: a `scalar`, `scalars` or a 0-dim `tensor`.
    instead: Collection[str] = ()
    #: Whether a scalar can stand for the first list.
    scalar_first: bool = False
    #: The keyword of a scalar that goes with the lists.
    keyword: str | None = None
    #: It reduces each tensor, and has no result for an empty one.
    refuses_empty: bool = False
    #: Whether a scalar can go with bool tensors.
    bool_scalars: bool = True
    #: It changes the first list and has no other form.
    writes: bool = False

    def register(self, *names: str) -> None:
        calls("typical", *names)(self.typical)
        calls("values", *names)(self.values)
        calls("sizes", *names)(self.sizes)
        calls("arguments", *names)(self.arguments)
        calls("layouts", *names)(self.mixed_layouts)
        calls("errors", *names)(self.errors)
        calls("long-lists", *names)(self.long_lists)

    def lists(self, draw: Draw, shapes: Sequence[Size], dtype: torch.dtype) -> list[list[Array]]:
        lists = [[_periodic(operand, draw, shape, dtype) for shape in shapes] for operand in self.operands]
        if self.writes:
            lists[0] = [replace(x, written=True) for x in lists[0]]
        return lists

    def overloads(self, lists: list[list[Array]]) -> dict[str, tuple[list[Any], dict[str, Any]]]:
        """The arguments and keywords of each overload."""
        dtype = lists[0][0].dtype
        scalars = [_number(dtype, index) for index in range(len(lists[0]))]
        lasts = {"scalar": scalars[0], "scalars": scalars, "tensor": array(_number(dtype, 1), dtype)}
        found: dict[str, tuple[list[Any], dict[str, Any]]] = {}
        if self.keyword:
            found[self.keyword] = lists, {self.keyword: _number(dtype, 2)}
        found["lists"] = lists, {}
        if self.bool_scalars or dtype != torch.bool:
            found |= {name: ([*lists[:-1], lasts[name]], {}) for name in self.instead}
        if self.keyword == "value":
            found["scalars"] = [*lists, scalars], {}
            found["scalars-tensor"] = [*lists, array(scalars, dtype).on_host()], {}
        if self.scalar_first:
            found["scalar-base"] = [scalars[0], *lists[1:]], {}
        return found

    def each_overload(
        self, prefix: str, lists: list[list[Array]], only: Collection[str] | None = None
    ) -> Calls:
        for name, (args, kwargs) in self.overloads(lists).items():
            if only is None or name in only:
                yield Call(prefix + name, *args, **kwargs)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The first call meets all pairs of layouts, so its lists have only one tensor."""
        yield Call("4d", *self.lists(draw, [(2, 3, 2, 11)], dtype))
        yield from self.each_overload("", self.lists(draw, [(3, 37), (5, 7)], dtype))

    def mixed_layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """One tensor differs from those before it, which a kernel that looks at the first alone misses."""
        lists = self.lists(draw, [(3, 37), (5, 7)], dtype)
        for layout in (layouts.MISALIGNED, layouts.TRANSPOSED, layouts.STRIDED):
            first, last = lists[-1]
            yield Call(f"last={layout.name}", *lists[:-1], [first, last.laid_out(layout)])

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """A class fills much of every operand, so it also meets itself."""
        ordinary = self.lists(draw, [67], dtype)
        for name, values in special_values(dtype).items():
            if name in (["nan"] if dtype.is_complex else _CLASSES):
                lists = [[draw.sprinkled(x, values, share=0.4)] for (x,) in ordinary]
                only = None if name in _IN_EVERY_OVERLOAD else ("lists", "scalar")
                yield from self.each_overload(f"{name}/", lists, only)
                if only is None and "tensor" in self.instead:
                    yield Call(f"{name}/in-the-tensor", ordinary[0], array(max(values), dtype))
        if dtypes.is_inexact(dtype):
            lists = [[x.with_values(draw.magnitudes(256, dtype, -6, 3).data)] for (x,) in ordinary]
            yield Call("magnitudes", *lists)
        elif dtype == torch.bool:
            yield Call(
                "constant", *([x.with_values(np.zeros(67)), x.with_values(np.ones(67))] for (x,) in ordinary)
            )

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shapes in _SHAPE_LISTS.items():
            if not (self.refuses_empty and "empty" in label):
                only = ("lists", "scalars") if label == "some-empty" else ("lists",)
                yield from self.each_overload(f"{label}/", self.lists(draw, shapes, dtype), only)

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        only = ("lists", "scalars")
        yield from self.each_overload("chunks/", self.lists(draw, [7, CHUNK + 37, 3], dtype), only)
        yield from self.each_overload("long-first/", self.lists(draw, [CHUNK + 3, 5], dtype))
        if dtype == torch.float32 or (dtype in _LONG_LIST_DTYPES and len(self.operands) > 1):
            yield from self.each_overload("many/", self.lists(draw, _MANY, dtype), only)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Lists of several dtypes, and operands or scalars of another dtype than the first list."""
        other = torch.float64 if dtype == torch.float32 else torch.float32
        own, foreign = (self.lists(draw, [37, (2, 5)], kind) for kind in (dtype, other))
        mixed = [[first[0], second[1]] for first, second in zip(own, foreign, strict=True)]
        yield Call("mixed-dtypes", *mixed)
        if len(own) == 2 and not self.writes:
            yield Call(f"1={other}", own[0], foreign[1])
            yield Call("same-list", own[0], own[0])
        if len(own) == 2 and "scalar" in self.instead:
            for number in (2, 0.5, 2049.0 if dtype.is_floating_point else 1):
                yield Call(f"scalar={number}", own[0], number)
            yield Call("scalars=3_0.5", own[0], [3, 0.5])
        if "tensor" in self.instead:
            yield Call("cpu-tensor", own[0], array(_number(dtype), dtype).on_host())

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lists = self.lists(draw, [5, 7], dtype)
        yield Call("no-tensors", *([] for _ in lists))
        if len(lists) > 1:
            yield Call("short-list", *lists[:-1], lists[-1][:1])
            yield Call("other-shapes", *lists[:-1], lists[-1][::-1])
        if "scalars" in self.instead:
            yield Call("short-scalars", *lists[:-1], [_number(dtype)])
        if self.refuses_empty:
            yield Call("empty-tensor", *self.lists(draw, [5, 0], dtype))


def _by_position(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*args, *kwargs.values())


def _returning_nothing(function: Callable[..., Any]) -> Callable[..., None]:
    """Whether an in-place foreach operator returns its list depends on the version of PyTorch."""

    def call(*args: Any, **kwargs: Any) -> None:
        function(*args, **kwargs)

    return call


def _no_bool_scalar(call: Call) -> Call | None:
    return None if any(x is True for x in leaves(call.args)) else call


def _no_bool_scalar_with_bools(call: Call) -> Call | None:
    return _no_bool_scalar(call) if call.operands[0].dtype == torch.bool else call


def _no_shared_tensor(call: Call) -> Call | None:
    """PyTorch's autograd, on every device, raises for the one tensor that goes with a whole list."""
    return None if isinstance(call.args[1], Array) and not call.args[1].host else call


def _enough_rows(call: Call) -> Call | None:
    """PyTorch's autograd, on every device, takes row i of the i-th tensor, and raises if there is none."""
    return call if all(x.ndim and x.shape[0] > index for index, x in enumerate(call.args[0])) else None


old_describe("_foreach_add", "_foreach_mul", "_foreach_div", differentiated=_no_shared_tensor)
old_describe("_foreach_addcdiv", differentiated=_enough_rows)
old_describe(
    "_foreach_norm",
    without=dict.fromkeys(("forward-mode", "double-forward"), "PyTorch's formula raises on every device"),
)
_CLAMPS = ("_foreach_clamp_min", "_foreach_clamp_max", "_foreach_maximum", "_foreach_minimum")
old_describe("_foreach_sub", adapt_sample=_no_bool_scalar)
old_describe(*_CLAMPS, adapt_sample=_no_bool_scalar_with_bools)
old_describe(
    *(f"_foreach_{name}" for name in STEPS),
    without=dict.fromkeys(SECOND_ORDER, "its derivative is the constant 0"),
)
# In place is their only other form, and it needs a result of the operand's dtype.
old_describe("_foreach_abs", only={"forms": (torch.bool, *dtypes.INTEGERS, *dtypes.FLOATS)})
_KEEP_INTEGERS = (*STEPS, "abs", "neg", "clone")
old_describe(
    *(f"_foreach_{name}" for name in (*UNARY, "div") if name not in _KEEP_INTEGERS),
    only={"forms": dtypes.INEXACT},
)

#: OpInfo's samples are long lists of square matrices, which are costly and add little in more dtypes.
_SAMPLED = {"samples": (torch.float32, torch.int64, torch.complex64)}
_ONE_FORM = {"method": "a list has no methods", "out": "Python has no out= form of it"}
for _foreach, _name in PER_TENSOR.items():
    old_describe(
        _foreach, dtypes_of=_name, elementwise=True, keeps_format=True, without=_ONE_FORM, only=_SAMPLED
    )
for _foreach in ("_foreach_zero", "_foreach_copy"):
    old_describe(
        _foreach,
        only=_SAMPLED,
        function=_returning_nothing(getattr(torch, f"{_foreach}_")),
        without=_ONE_FORM | dict.fromkeys(("inplace", "gradients"), "it only overwrites its operands"),
    )

_ANY = Smooth()
_SCALARS = ("scalar", "scalars")
_DOMAINS = OPERANDS | {"lgamma": Smooth(0, 8), "erf": Flanks(-3, 3, gap=0.2)}
for _name in UNARY:
    Foreach([_DOMAINS.get(_name, _ANY)]).register(f"_foreach_{_name}")
Foreach([_ANY, _ANY], (*_SCALARS, "tensor"), keyword="alpha").register("_foreach_add")
Foreach([_ANY, _ANY], _SCALARS, keyword="alpha").register("_foreach_sub")
Foreach([_ANY, _ANY], (*_SCALARS, "tensor")).register("_foreach_mul", "_foreach_div")
Foreach([_ANY, _ANY], _SCALARS, bool_scalars=False).register(*_CLAMPS)
Foreach([Smooth(0, 4), Smooth(0, 3)], _SCALARS, scalar_first=True).register("_foreach_pow")
Foreach([_ANY, _ANY, Smooth(-0.5, 1.5)], _SCALARS).register("_foreach_lerp")
Foreach([_ANY, _ANY, _ANY], keyword="value").register("_foreach_addcmul", "_foreach_addcdiv")
if hasattr(torch, "foreach"):  # OpInfo then calls its functions, which take `value` and `ord` only by keyword
    old_describe("_foreach_norm", function=torch._foreach_norm)
    for _name in ("_foreach_addcmul", "_foreach_addcdiv"):
        old_describe(
            _name,
            function=_by_position(getattr(torch, _name)),
            inplace=_by_position(getattr(torch, f"{_name}_")),
        )
_NORM = Foreach([_ANY])
_NORM.register("_foreach_norm")
Foreach([Smooth(-100, 100)], refuses_empty=True).register("_foreach_max")
Foreach([_ANY], writes=True).register("_foreach_zero")
Foreach([_ANY, _ANY], writes=True).register("_foreach_copy")


@calls("arguments", "_foreach_add")
def scaled_tensor(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    tensors = [_ANY.ordinary(draw, size, dtype) for size in (37, 6)]
    yield Call("tensor/alpha", tensors, array(_number(dtype), dtype), alpha=_number(dtype, 2))


@calls("arguments", "_foreach_copy", dtypes=dtypes.INEXACT)
def conversions(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    targets = [replace(array(np.full(size, 77), dtype), written=True) for size in (67, 6)]
    for source in (*dtypes.FLOATS, torch.int32):
        yield Call(f"from-{source}", targets, [draw.ordinary(x.shape, source) for x in targets])


@calls("arguments", "_foreach_norm")
def orders(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    (tensors,) = _NORM.lists(draw, [(5, 37), 6], dtype)
    for order in (0, 1, 2, 3.5, -1, math.inf, -math.inf):
        yield Call(f"ord={order}", tensors, order)
    yield Call("dtype=wider", tensors, dtype=torch.promote_types(dtype, torch.float64))
    if dtype in dtypes.HALVES:
        yield Call("dtype=float32", tensors, dtype=torch.float32)


@calls("values", "_foreach_norm", dtypes=dtypes.FLOATS)
def lone_nan(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Gradient clipping relies on one NaN spoiling its own tensor's norm, and no other."""
    (tensors,) = _NORM.lists(draw, [67, 129, 6], dtype)
    tensors[1] = draw.sprinkled(tensors[1], [math.nan], share=0)
    for order in (1, 2, math.inf):
        yield Call(f"lone-nan/ord={order}", tensors, order)


@calls("long-lists", "_foreach_norm", "_foreach_max", dtypes=dtypes.FLOATS)
def peak_in_each_chunk(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """One element decides each result, so no chunk's share can be lost unseen."""
    places = (2 * CHUNK + 4, CHUNK, CHUNK - 1, 0)
    tensors = [
        array((np.arange(2 * CHUNK + 5) == at) * (3 + index), dtype) for index, at in enumerate(places)
    ]
    for order in [(1,), (2,), (math.inf,)] if op.name == "_foreach_norm" else [()]:
        yield Call("peaks" + "".join(f"/ord={x}" for x in order), tensors, *order)


@calls("long", "_foreach_neg", "_foreach_max", dtypes=[torch.float32])
def many_blocks(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A tensor that continues into a second launch."""
    long = _periodic(_ANY, draw, 320 * CHUNK + 5, dtype)
    long.data[-1] = 9
    yield Call("two-launches", [_ANY.ordinary(draw, 7, dtype), long])


def _products(label: str, sizes: Sequence[tuple[int, int, int]], dtype: torch.dtype, draw: Draw) -> Call:
    """Whole numbers, whose products are exact."""
    left = [draw.integers((rows, inner), dtype) for rows, inner, _ in sizes]
    return Call(label, left, [draw.integers((inner, columns), dtype) for _, inner, columns in sizes])


@calls("typical", "_foreach_mm")
def products(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    left, right = (
        [draw.ordinary(shape, dtype) for shape in x] for x in ([(5, 19), (3, 2)], [(19, 7), (2, 9)])
    )
    yield Call("ordinary", left, right)


@calls("values", "_foreach_mm")
def special_products(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    call = _products("whole", [(5, 19, 7), (3, 2, 9)], dtype, draw)
    yield from with_special_values(call, draw, ["nan"] if dtypes.is_inexact(dtype) else ["wide", "max"])


@calls("sizes", "_foreach_mm")
def product_sizes(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _products("empty", [(0, 3, 2), (2, 0, 3), (2, 3, 4)], dtype, draw)
    yield _products("alike", [(16, 32, 24)] * 3, dtype, draw)
    yield _products("tails", [(1, 1, 1), (33, 129, 17), (65, 7, 1)], dtype, draw)
    yield _products("wide", [(257, 3, 259), (2, 4099, 3)], dtype, draw)


@calls("long-lists", "_foreach_mm", dtypes=_LONG_LIST_DTYPES)
def many_products(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield _products("many", [(size, 8, 8) for size in _MANY], dtype, draw)


@calls("errors", "_foreach_mm")
def invalid_products(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    left, right = _products("", [(2, 3, 4), (2, 5, 4)], dtype, draw).args
    yield Call("short-list", left, right[:1])
    yield Call("other-shapes", left, right[::-1])
