"""Steps that read a tensor, and that a compiler may fuse with the step which made it."""

import math
from collections.abc import Callable
from typing import Any

import torch

from torchstone.core import dtypes
from torchstone.support.compile.programs import movements
from torchstone.support.compile.programs.builder import Builder, Var, require
from torchstone.support.compile.programs.steps import Ref

Consumer = Callable[[Builder, Var], Var]

_DIV = "div.no_rounding_mode"
_ARITHMETIC = ("add", "add", "sub", "mul", "mul", _DIV)
_ROUNDING = ("floor_divide", "remainder", "fmod", "div.trunc_rounding")
_COMPARISONS = ("gt", "le", "eq", "ne", "lt", "ge")
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_EXACT_UNARY = ("neg", "abs", "nn.functional.relu", "sign")
_FLOAT_UNARY = (
    "floor", "ceil", "round", "trunc", "exp", "tanh", "sigmoid", "sin", "cos", "sqrt", "rsqrt", "log",
    "log1p", "reciprocal", "erf", "square", "nn.functional.gelu", "nn.functional.silu", "isnan", "nan_to_num",
)  # fmt: skip
_CASTS = (
    torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16,
    torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool,
)  # fmt: skip


def _operator(b: Builder, x: Var) -> tuple[str, dict[str, Any]]:
    if x.dtype == torch.bool:
        return b.one_of((*_BITWISE, "add", "mul", "eq")), {}
    names = [*_ARITHMETIC, *_ARITHMETIC]
    if not (x.dtype.is_complex or b.differentiable):
        names += [*_ROUNDING, b.one_of(_COMPARISONS), b.one_of(_COMPARISONS)]
    if not dtypes.is_inexact(x.dtype):
        names += [*_ROUNDING, b.one_of(_BITWISE)]
    name = b.one_of(names)
    if name == "div.trunc_rounding":
        return name, {"rounding_mode": "trunc"}
    return name, {"alpha": b.one_of((2, 3))} if name in ("add", "sub") and b.chance(0.15) else {}


def _is_safe(name: str, divisor: Any) -> bool:
    """An integer that is divided by 0 may take the process down."""
    return name not in _ROUNDING or not isinstance(divisor, Var) or bool(divisor.tensor.all())


def number(b: Builder, x: Var) -> Any:
    """Neutral and special ones come up most."""
    if x.ndim and b.chance(0.12):
        size = x.size(b.dim(x.shape))
        return Ref(b.one_of(("{}", "{} // 2", "-{}", "({} - 9) % 4", "({} - 99) // 4")).format(size))
    if b.chance(0.04) and not b.differentiable:
        return Ref(f"{b.holding(b.one_of((2, -3)), b.one_of((torch.int64, torch.float32)))}.item()")
    values: list[Any] = [0, 1, 1, 2, 2, 3, -1, -3, 7, 100]
    if dtypes.is_inexact(x.dtype) or b.chance(0.2):
        values += [0.0, 1.0, 0.5, -2.5, 0.1] + [math.inf, -math.inf] * (not b.differentiable)
    return b.one_of(values)


def with_number(b: Builder, x: Var) -> Var:
    if x.dtype != torch.bool and b.chance(0.25):
        name, *args = b.one_of(
            [
                ("clamp", -1, 2),
                ("clamp", 0),
                ("clamp", None, 1),
                ("rsub", 1),
                ("pow", b.one_of((2, 3, 0, 0.5, -1))),
            ]
        )
        return b.call(str(name), x, *args)
    name, options = _operator(b, x)
    value = number(b, x)
    require(name not in _ROUNDING or (value and not isinstance(value, Ref)))
    return b.call(name, x, value, **options)


def compared(b: Builder, x: Var) -> Var:
    """A mask, which is at times used as a factor."""
    require(not x.dtype.is_complex)
    mask = b.call(b.one_of(("gt", "lt", "ge")), x, b.one_of((0, 1, 100, 0.3)))
    return b.call("mul", mask, b.one_of((0.5, x))) if b.chance(0.4) else mask


def _broadcast_shape(b: Builder, x: Var) -> tuple[int, ...]:
    kind = b.one_of(("same", "same", "same", "fewer", "ones", "ones", "scalar", "more"))
    if kind == "ones":
        return tuple(1 if b.chance(0.5) else size if size > 1 else 3 for size in x.shape)
    return {"same": x.shape, "fewer": x.shape[1:], "scalar": (), "more": (2, *x.shape)}[kind]


def partner(b: Builder, x: Var, shape: tuple[int, ...]) -> Var:
    """A second operand: an earlier tensor, a constant, or a new input, at times of another dtype."""
    dtype = b.one_of(_CASTS) if b.chance(0.15) and not b.differentiable else x.dtype
    kind, alike = b.below(10), [y for y in b.variables if y.shape == x.shape and y.text != x.text]
    if kind < 3 and alike:
        return b.one_of(alike)
    if kind == 3:
        return x
    return (
        movements.constant(b, shape, dtype, x if shape == x.shape else None)
        if kind < 6
        else b.fresh(shape, dtype)
    )


def with_tensor(b: Builder, x: Var) -> Var:
    name, options = _operator(b, x)
    if b.chance(0.15) and not x.dtype.is_complex:
        name, options = b.one_of(("maximum", "minimum")), {}
    other = partner(b, x, _broadcast_shape(b, x))
    first, second = (x, other) if b.chance(0.7) else (other, x)
    require(_is_safe(name, second) and dtypes.can_promote(x.dtype, other.dtype))
    return b.call(name, first, second, **options)


def with_itself(b: Builder, x: Var) -> Var:
    """One buffer is read at two places."""
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    other = b.move("mT", f"{x}.mT") if is_square else movements.rearranged(b, x)
    return b.call(b.one_of(("add", "mul")), x, other)


def unary(b: Builder, x: Var) -> Var:
    if x.dtype == torch.bool:
        return b.call(b.one_of(("logical_not", "bitwise_not")), x)
    names = _FLOAT_UNARY if x.dtype.is_floating_point else ("bitwise_not", "square", "sqrt", "sigmoid")
    return b.call(b.one_of(_EXACT_UNARY if b.chance(0.45) else names), x)


def cast(b: Builder, x: Var) -> Var:
    require(not b.differentiable and not x.dtype.is_complex)
    return b.call("to", x, b.one_of([dtype for dtype in _CASTS if dtype != x.dtype]))


def reduction(b: Builder, x: Var) -> Var:
    require(x.tensor.numel())
    names = ["sum"] * 5 + ["amax", "amin", "argmax", "argmin", "any", "all", "prod", "count_nonzero"]
    names += ["max.reduction_with_dim", "min.reduction_with_dim"]
    name = b.one_of(names + ["mean", "mean", "var", "logsumexp"] * x.dtype.is_floating_point)
    if not x.ndim or (b.chance(0.3) and not name.endswith("_dim") and name != "logsumexp"):
        return b.call(name, x)
    dim: Any = b.spelled(b.dim(x.shape), x.ndim)
    if name in ("sum", "amax", "mean", "var") and x.ndim > 2 and b.chance(0.4):
        dim = tuple(b.shuffled(x.ndim)[:2])
    return b.call(name, x, dim, **({"keepdim": True} if b.chance(0.4) and name != "count_nonzero" else {}))


def along_a_dimension(b: Builder, x: Var) -> Var:
    dim = b.spelled(b.dim(x.shape, 1), x.ndim)
    name = b.one_of(
        ["cumsum", "cumsum", "cummax", "sort"]
        + ["softmax", "softmax", "log_softmax"] * x.dtype.is_floating_point
    )
    return b.call(name, x, dim=dim, stable=True) if name == "sort" else b.call(name, x, dim)


def centred(b: Builder, x: Var) -> Var:
    """A reduction's result meets its own operand again."""
    require(x.dtype != torch.bool)
    reduced = b.call(b.one_of(("sum", "amax")), x, b.dim(x.shape, 1), keepdim=True)
    return b.call(b.one_of(("sub", "mul", "add")), x, reduced)


def product(b: Builder, x: Var) -> Var:
    require(x.ndim and x.dtype.is_floating_point and 0 < x.shape[-1] <= 512)
    width = b.one_of((1, 4, 5))
    if b.chance(0.5):
        return b.call("matmul", x, b.fresh((x.shape[-1], width), x.dtype))
    bias = [b.fresh((width,), x.dtype)] if b.chance(0.5) else []
    return b.call("nn.functional.linear", x, b.fresh((width, x.shape[-1]), x.dtype), *bias)


def layer(b: Builder, x: Var) -> Var:
    """One that follows others in models."""
    require(x.dtype.is_floating_point and x.ndim and x.tensor.numel())
    options: list[tuple[Any, ...]] = [("layer_norm", x.shape[-1:]), ("normalize", 2.0, -1), ("softplus",)]
    options += [("hardtanh",), ("leaky_relu", 0.25), ("elu",)]
    if x.ndim == 4 and x.shape[1] <= 64:
        options += [("max_pool2d", 2), ("avg_pool2d", 2, 1), ("adaptive_avg_pool2d", b.one_of((1, 3)))] * 2
        options += [("conv2d",), ("batch_norm",), ("interpolate.nearest", None, 2.0), ("group_norm", 1)] * 2
    name, *args = b.one_of(options)
    if name == "conv2d":
        args = [b.fresh((3, x.shape[1], *b.one_of(((1, 1), (3, 3)))), x.dtype), None, 1, 1]
    elif name == "batch_norm":
        args = [b.fresh(x.shape[1:2], x.dtype), b.holding([4] * x.shape[1], x.dtype)]
    return b.call(f"nn.functional.{name}", x, *args)


def as_index(b: Builder, x: Var) -> Var:
    """The indices that an operator has found are used."""
    require(x.dtype == torch.int64 and x.tensor.numel() and 0 <= x.data.min() <= x.data.max() < 4096)
    return b.move("__getitem__", f"{b.fresh((int(x.data.max()) + 2,), torch.float32)}[{x}]")


WEIGHTS: dict[Consumer, int] = {
    with_number: 14, with_tensor: 14, with_itself: 2, unary: 10, cast: 7, reduction: 12, along_a_dimension: 4,
    centred: 2, compared: 3, product: 3, as_index: 2, layer: 6,
    movements.view: 14, movements.dtype_view: 4, movements.rearranged: 3, movements.joined: 5,
    movements.padded: 3, movements.gathered: 4, movements.repeated: 1, movements.scattered: 2,
    movements.chosen: 4, movements.unchanged: 6, movements.custom: 1, movements.masked: 1,
    movements.shuffled: 1,
}  # fmt: skip


def consume(b: Builder, x: Var) -> Var:
    """What a narrow dtype has wrapped or rounded shows when it is widened or compared."""
    if x.dtype.itemsize <= 4 and x.dtype != torch.float32 and b.chance(0.3):
        return b.one_of((cast, cast, compared, with_tensor))(b, x)
    return b.weighted(WEIGHTS)(b, x)
