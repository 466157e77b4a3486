"""The foreach operators, which apply one operator to lists of tensors.

A device fuses a call only if all tensors are dense and alike, and otherwise loops. So most calls here can
be fused, and the generic layouts take them down the other path.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    SAVES_TIME,
    Array,
    Call,
    Calls,
    Draw,
    Family,
    Limitation,
    Operator,
    Size,
    Traits,
    array,
    category,
    describe,
    dtypes,
    layouts,
    leave_out,
    leaves,
    sizes,
    special_values,
    with_special_values,
)
from torchstone.operators.elementwise.elementwise_family import FEWER_COMBINED, Operand
from torchstone.operators.elementwise.smooth_operands import Smooth
from torchstone.operators.special.erf_calls import ERF
from torchstone.operators.unary.unary_calls import OPERANDS, STEP_FUNCTIONS, ZERO_DERIVATIVE

_UNARY = (
    "abs", "acos", "asin", "atan", "ceil", "cos", "cosh", "erf", "erfc", "exp", "expm1", "floor", "frac",
    "lgamma", "log", "log10", "log1p", "log2", "neg", "reciprocal", "round", "rsqrt", "sigmoid", "sign",
    "sin", "sinh", "sqrt", "tan", "tanh", "trunc", "clone",
)  # fmt: skip
_OTHERS = ("add", "sub", "mul", "pow", "clamp_min", "clamp_max", "lerp", "addcmul", "addcdiv", "mm")
#: The OpInfo that each foreach operator applies.
PER_TENSOR = {f"_foreach_{name}": name for name in (*_UNARY, *_OTHERS)} | {
    "_foreach_div": "div.no_rounding_mode",
    "_foreach_maximum": "clamp_min",
    "_foreach_minimum": "clamp_max",
    "_foreach_norm": "linalg.vector_norm",
    "_foreach_max": "amax",
}

#: CUDA gives each block this many elements, and one launch at most 110 tensors and 320 blocks.
CHUNK = 65536
_MANY = [1 + 5 * index % 13 for index in range(115)]
_SHAPE_LISTS: dict[str, Sequence[Size]] = {
    "one-tensor": [67],
    "ranks": [(), (3, 1, 5), (2, 1, 2, 3, 1, 2, 2, 3)],
    "some-empty": [0, 9, (3, 0), 129, 0],
    "all-empty": [(0, 3), 0],
}
#: Around a thread's four elements, a vector, and the 2,048 elements that a block takes at a time.
_LENGTHS = (2, 4, 15, 16, 17, 64, 255, 256, 2047, 2048, 2049)
_CLASSES = ("zero", "subnormal", "halves", "wide", "min", "max", "inf", "nan")
_IN_EVERY_OVERLOAD = ("wide", "nan")

_LIMITATIONS = (
    # OpInfo's samples are long lists of square matrices, which are costly and add little in more dtypes.
    Limitation("samples", SAVES_TIME, except_in=(torch.float32, torch.int64, torch.complex64)),
    Limitation("method", "a list has no methods"),
    Limitation("out", "Python has no out= form of it"),
    Limitation("values", SAVES_TIME, part="some classes of special values"),
    Limitation("sizes", "`combinations` draws lengths of every class", part="other lengths"),
    FEWER_COMBINED,
    Limitation("combinations", SAVES_TIME, part="more than three tensors, except in large calls"),
)
_BOOL_SCALARS = Limitation(
    "typical", "PyTorch's CPU has no such kernel", part="scalars", only_in=[torch.bool]
)
_LONG_LIST_DTYPES = (torch.float32, torch.bfloat16, torch.int32)


def ordinary_number(dtype: torch.dtype, index: int = 0) -> Any:
    """Of the dtype's category. Ordinary values never tie with them, and their period divides no batch."""
    step = index % 7
    return (step % 2 == 0, 2 + step, 0.53 + step / 2, complex(0.53 + step / 2, -0.6))[category(dtype)]


def periodic(operand: Operand, draw: Draw, size: Size, dtype: torch.dtype) -> Array:
    if not isinstance(size, int) or size <= sizes.PERIOD:
        return operand.ordinary(draw, size, dtype)
    period = operand.ordinary(draw, sizes.PERIOD, dtype)
    return replace(period, data=np.resize(period.data, size))


@dataclass(frozen=True)
class Foreach(Family):
    """The calls of an operator that takes one list of tensors for each of `operands`."""

    operands: Sequence[Operand]
    #: What can stand for the last list: a `scalar`, `scalars` or a 0-dim `tensor`.
    last_may_be: Collection[str] = ()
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

    @property
    def _many_tensors(self) -> Limitation:
        kept = _LONG_LIST_DTYPES if len(self.operands) > 1 else (torch.float32,)
        return Limitation("long-lists", SAVES_TIME, part="lists of 115 tensors", except_in=kept)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (*_LIMITATIONS, self._many_tensors)
        if self.writes:
            yield Limitation(("inplace", "gradients"), "it only overwrites its operands")
        if self.writes or op.info.inplace_variant:
            axis = "layouts" if self.writes else "inplace"
            yield Limitation(axis, "PyTorch refuses them in a list", part="writes to lazy views")
        if not self.bool_scalars:
            yield _BOOL_SCALARS

    def lists(self, draw: Draw, shapes: Sequence[Size], dtype: torch.dtype) -> list[list[Array]]:
        lists = [[periodic(operand, draw, shape, dtype) for shape in shapes] for operand in self.operands]
        if self.writes:
            lists[0] = [replace(x, written=True) for x in lists[0]]
        return lists

    def overloads(self, prefix: str, lists: list[list[Array]], only: Collection[str] = ()) -> Calls:
        """A call of each overload, or of those named in `only`."""
        dtype = lists[0][0].dtype
        scalars = [ordinary_number(dtype, index) for index in range(len(lists[0]))]
        lasts = {"scalar": scalars[0], "scalars": scalars, "tensor": array(ordinary_number(dtype, 1), dtype)}
        found: dict[str, Sequence[Any]] = {"lists": lists}
        if self.bool_scalars or not _BOOL_SCALARS.covers(dtype):
            found |= {name: [*lists[:-1], lasts[name]] for name in self.last_may_be}
        if self.keyword == "value":
            found["scalars"] = [*lists, scalars]
            found["scalars-tensor"] = [*lists, array(scalars, dtype).on_host()]
        if self.scalar_first:
            found["scalar-base"] = [scalars[0], *lists[1:]]
        if self.keyword and not only:
            yield Call(prefix + self.keyword, *lists, **{self.keyword: ordinary_number(dtype, 2)})
        yield from (Call(prefix + name, *args) for name, args in found.items() if not only or name in only)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """The first call meets all pairs of layouts, so its lists have only one tensor."""
        yield Call("4d", *self.lists(draw, [(2, 3, 2, 11)], dtype))
        yield from self.overloads("", self.lists(draw, [(3, 37), (5, 7)], dtype))

    def layouts(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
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
                only = () if name in _IN_EVERY_OVERLOAD else ("lists", "scalar")
                yield from self.overloads(f"{name}/", lists, only)
                if not only and "tensor" in self.last_may_be:
                    yield Call(f"{name}/in-the-tensor", ordinary[0], array(max(values), dtype))
        if dtypes.is_inexact(dtype):
            lists = [[x.with_values(draw.magnitudes(256, dtype, -6, 3).data)] for (x,) in ordinary]
            yield Call("magnitudes", *lists)
        elif dtype == torch.bool:
            lists = [[x.with_values(np.zeros(67)), x.with_values(np.ones(67))] for (x,) in ordinary]
            yield Call("constant", *lists)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for label, shapes in _SHAPE_LISTS.items():
            if not (self.refuses_empty and "empty" in label):
                only = ("lists", "scalars") if label == "some-empty" else ("lists",)
                yield from self.overloads(f"{label}/", self.lists(draw, shapes, dtype), only)
        yield Call("lengths", *self.lists(draw, _LENGTHS, dtype))

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lists = self.lists(draw, [(7, 37), (7, 2)], dtype)
        yield Call("rows", *([x.as_batch() for x in tensors] for tensors in lists))

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        only = ("lists", "scalars")
        yield from self.overloads("chunks/", self.lists(draw, [7, CHUNK + 37, 3], dtype), only)
        yield from self.overloads("long-first/", self.lists(draw, [CHUNK + 3, 5], dtype))
        if not self._many_tensors.covers(dtype):
            yield from self.overloads("many/", self.lists(draw, _MANY, dtype), only)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Lists of several dtypes, and operands or scalars of another dtype than the first list."""
        other = torch.float64 if dtype == torch.float32 else torch.float32
        own, foreign = (self.lists(draw, [37, (2, 5)], kind) for kind in (dtype, other))
        mixed = [[first[0], second[1]] for first, second in zip(own, foreign, strict=True)]
        yield Call("mixed-dtypes", *mixed)
        if len(own) == 2 and not self.writes:
            yield Call(f"1={other}", own[0], foreign[1])
            yield Call("same-list", own[0], own[0])
        if len(own) == 2 and "scalar" in self.last_may_be:
            for number in (2, 0.5, 2049.0 if dtype.is_floating_point else 1):
                yield Call(f"scalar={number}", own[0], number)
            yield Call("scalars=3_0.5", own[0], [3, 0.5])
        if "tensor" in self.last_may_be:
            yield Call("cpu-tensor", own[0], array(ordinary_number(dtype), dtype).on_host())

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        lists = self.lists(draw, [5, 7], dtype)
        yield Call("no-tensors", *([] for _ in lists))
        if len(lists) > 1:
            yield Call("short-list", *lists[:-1], lists[-1][:1])
            yield Call("other-shapes", *lists[:-1], lists[-1][::-1])
        if "scalars" in self.last_may_be:
            yield Call("short-scalars", *lists[:-1], [ordinary_number(dtype)])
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
    return _no_bool_scalar(call) if _BOOL_SCALARS.covers(call.operands[0].dtype) else call


def _no_shared_tensor(call: Call) -> Call | None:
    return None if isinstance(call.args[1], Array) and not call.args[1].host else call


def _enough_rows(call: Call) -> Call | None:
    """PyTorch's autograd takes row i of the i-th tensor."""
    return call if all(x.ndim and x.shape[0] > index for index, x in enumerate(call.args[0])) else None


for _foreach, _name in PER_TENSOR.items():
    describe(Traits(dtypes_of=_name, elementwise=True, keeps_format=True), _foreach)
for _foreach in ("_foreach_zero", "_foreach_copy"):
    describe(Traits(function=_returning_nothing(getattr(torch, f"{_foreach}_"))), _foreach)
if hasattr(torch, "foreach"):  # OpInfo then calls its functions, which take `value` and `ord` only by keyword
    describe(Traits(function=torch._foreach_norm), "_foreach_norm")
    for _name in ("_foreach_addcmul", "_foreach_addcdiv"):
        _function, _inplace = (_by_position(getattr(torch, name)) for name in (_name, f"{_name}_"))
        describe(Traits(function=_function, inplace=_inplace), _name)

_RAISES = "PyTorch's formula raises on every device"
_SHARING = ("_foreach_add", "_foreach_mul", "_foreach_div")
describe(Traits(differentiated=_no_shared_tensor), *_SHARING)
leave_out(Limitation("gradients", _RAISES, part="one tensor given with a list"), *_SHARING)
describe(Traits(differentiated=_enough_rows), "_foreach_addcdiv")
leave_out(Limitation("gradients", _RAISES, part="lists whose tensor i has no row i"), "_foreach_addcdiv")
leave_out(Limitation(("forward-mode", "double-forward"), _RAISES), "_foreach_norm")
leave_out(ZERO_DERIVATIVE, *(f"_foreach_{name}" for name in STEP_FUNCTIONS))

_CLAMPS = ("_foreach_clamp_min", "_foreach_clamp_max", "_foreach_maximum", "_foreach_minimum")
describe(Traits(adapt_sample=_no_bool_scalar_with_bools), *_CLAMPS)
describe(Traits(adapt_sample=_no_bool_scalar), "_foreach_sub")
leave_out(Limitation("samples", "PyTorch refuses to subtract them", part="bool scalars"), "_foreach_sub")

_PROMOTES = "its only other form is in place, and the result has another dtype"
leave_out(Limitation("forms", _PROMOTES, only_in=dtypes.COMPLEX), "_foreach_abs")
for _name in (*_UNARY, "div"):
    if _name not in (*STEP_FUNCTIONS, "abs", "neg", "clone"):
        leave_out(Limitation("forms", _PROMOTES, except_in=dtypes.INEXACT), f"_foreach_{_name}")

_ANY = Smooth()
_SCALARS = ("scalar", "scalars")
_DOMAINS = OPERANDS | {"lgamma": Smooth(0, 8), "erf": ERF}
for _name in _UNARY:
    Foreach([_DOMAINS.get(_name, _ANY)]).register(f"_foreach_{_name}")
Foreach([_ANY, _ANY], (*_SCALARS, "tensor"), keyword="alpha").register("_foreach_add")
Foreach([_ANY, _ANY], _SCALARS, keyword="alpha").register("_foreach_sub")
Foreach([_ANY, _ANY], (*_SCALARS, "tensor")).register("_foreach_mul", "_foreach_div")
Foreach([_ANY, _ANY], _SCALARS, bool_scalars=False).register(*_CLAMPS)
Foreach([Smooth(0, 4), Smooth(0, 3)], _SCALARS, scalar_first=True).register("_foreach_pow")
Foreach([_ANY, _ANY, Smooth(-0.5, 1.5)], _SCALARS).register("_foreach_lerp")
Foreach([_ANY, _ANY, _ANY], keyword="value").register("_foreach_addcmul", "_foreach_addcdiv")
Foreach([_ANY]).register("_foreach_norm")
Foreach([Smooth(-100, 100)], refuses_empty=True).register("_foreach_max")
leave_out(Limitation("batched", "it reduces each tensor to one number"), "_foreach_norm", "_foreach_max")
Foreach([_ANY], writes=True).register("_foreach_zero")
Foreach([_ANY, _ANY], writes=True).register("_foreach_copy")


def _products(label: str, shapes: Sequence[tuple[int, int, int]], dtype: torch.dtype, draw: Draw) -> Call:
    """Whole numbers, whose products are exact."""
    left = [draw.integers((rows, inner), dtype) for rows, inner, _ in shapes]
    return Call(label, left, [draw.integers((inner, columns), dtype) for _, inner, columns in shapes])


class ForeachMm(Family):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (*_LIMITATIONS, Limitation("long-lists", SAVES_TIME, except_in=_LONG_LIST_DTYPES))

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        left = [draw.ordinary(shape, dtype) for shape in ((5, 19), (3, 2))]
        yield Call("ordinary", left, [draw.ordinary(shape, dtype) for shape in ((19, 7), (2, 9))])

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        call = _products("whole", [(5, 19, 7), (3, 2, 9)], dtype, draw)
        yield from with_special_values(call, draw, ["nan"] if dtypes.is_inexact(dtype) else ["wide", "max"])

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _products("empty", [(0, 3, 2), (2, 0, 3), (2, 3, 4)], dtype, draw)
        yield _products("alike", [(16, 32, 24)] * 3, dtype, draw)
        yield _products("tails", [(1, 1, 1), (33, 129, 17), (65, 7, 1)], dtype, draw)
        yield _products("wide", [(257, 3, 259), (2, 4099, 3)], dtype, draw)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        left, right = _products("", [(7, 19, 5), (7, 2, 3)], dtype, draw).args
        yield Call("rows", [x.as_batch() for x in left], right)

    def long_lists(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _products("many", [(size, 8, 8) for size in _MANY], dtype, draw)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        left, right = _products("", [(2, 3, 4), (2, 5, 4)], dtype, draw).args
        yield Call("short-list", left, right[:1])
        yield Call("other-shapes", left, right[::-1])


ForeachMm().register("_foreach_mm")
