"""Batch, instance, group, layer, RMS and local response normalisation."""

import math
from collections.abc import Callable, Iterator
from functools import partial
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
    Shape,
    Traits,
    describe,
    dtypes,
    extra_calls,
    layouts,
    leave_out,
    sizes,
)
from torchstone.operators.normalization.normalization_gradients import (
    BACKWARD_ERRORS,
    saved_statistics_errors,
)

FUNCTIONAL_BATCH, FUNCTIONAL_GROUP = "nn.functional.batch_norm", "nn.functional.group_norm"
UPDATING = "_batch_norm_with_update"
NATIVE_BATCH = ("native_batch_norm", "_native_batch_norm_legit", UPDATING)
_BATCH = (FUNCTIONAL_BATCH, *NATIVE_BATCH)
_EVALUATING_BATCH = tuple(name for name in _BATCH if name != UPDATING)
INSTANCE, RMS = "nn.functional.instance_norm", "nn.functional.rms_norm"
NATIVE_GROUP, NATIVE_LAYER = "native_group_norm", "native_layer_norm"
_GROUP = (FUNCTIONAL_GROUP, NATIVE_GROUP)
FUNCTIONAL_LAYER = "nn.functional.layer_norm"
_LAYER = (FUNCTIONAL_LAYER, NATIVE_LAYER, RMS)
_RUNNING = (*_BATCH, INSTANCE)

_FEWER_WIDTHS = Limitation("sizes", SAVES_TIME, part="most widths above 257", except_in=[torch.float32])
#: Past rank 3, `local_response_norm` pools in three dimensions.
LOW_RANKS = Limitation(
    ("typical", "sizes", "combinations"),
    "PyTorch's CPU lacks it, so a backend need not have it",
    part="ranks above 3",
    only_in=dtypes.HALVES,
)


def _portable(function: Callable[..., Any], *args: Any) -> tuple[torch.Tensor, ...]:
    """The results in a form that all devices share.

    Saved statistics have 16 bits on the CPU and 32 on CUDA. In evaluation the CPU leaves them empty, and
    only cuDNN knows the size of its reserve.
    """
    result, *saved = function(*args)
    if any(argument is False for argument in args):  # in evaluation
        return (result,)
    return result, *(part.to(dtypes.compute_type(part.dtype)) for part in saved[:2])


def without_cudnn(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`cudnn.flags` would also set the precision, and `cudnn.enabled` may be frozen."""
    before = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        return function(*args, **kwargs)
    finally:
        torch._C._set_cudnn_enabled(before)


class CallMaker:
    """Makes calls of one operator. Each statistic covers at least the last dimension of the input."""

    def __init__(self, op: Operator, dtype: torch.dtype, draw: Draw) -> None:
        self._name, self._dtype, self._draw = op.name, dtype, draw

    def input(self, shape: Shape) -> Array:
        return self._draw.ordinary(shape, self._dtype)

    def __call__(
        self,
        label: str,
        x: Array,
        *,
        weight: bool = True,
        bias: bool = True,
        running: bool = True,
        training: bool = True,
        momentum: float = 0.3,
        eps: float | None = 0.01,
        groups: int = 1,
        dims: int = 1,
        parameter_dtype: torch.dtype | None = None,
    ) -> Call:
        name, draw, dtype = self._name, self._draw, parameter_dtype or self._dtype
        shape = x.shape[-dims:] if name in _LAYER else x.shape[1:2]
        affine = [draw.ordinary(shape, dtype) if wanted else None for wanted in (weight, bias)]
        if name in _LAYER:
            return Call(label, x, shape, *affine[: 1 if name == RMS else 2], eps)
        if name == NATIVE_GROUP:
            return Call(label, x, *affine, *x.shape[:2], math.prod(x.shape[2:]), groups, eps)
        if name in _GROUP:
            return Call(label, x, groups, *affine, eps)
        statistics: list[Any] = [draw.ordinary(shape, dtype, low, 3).as_written() for low in (-3, 0.25)]
        if not running:
            statistics = [] if name == "_native_batch_norm_legit" else [None, None]
        if name == UPDATING:
            return Call(label, x, *affine, *statistics, momentum, eps)
        if name in NATIVE_BATCH:
            return Call(label, x, *affine, *statistics, training, momentum, eps)
        return Call(label, x, *statistics, *affine, training, momentum, eps)


def _modes(op: Operator) -> dict[str, bool]:
    return {"": True, "-evaluation": False} if op.name in _RUNNING and op.name != UPDATING else {"": True}


class Normalization(Family):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield _FEWER_WIDTHS
        if len(_modes(op)) > 1:
            yield Limitation("sizes", SAVES_TIME, part="evaluation of 4096 elements or more")
        if op.name in (*NATIVE_BATCH, INSTANCE):
            yield Limitation(
                ("sizes", "combinations"), "PyTorch's CPU refuses it in training", part="an empty batch"
            )

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = CallMaker(op, dtype, draw)
        for mode, training in _modes(op).items():
            yield make(f"general{mode}", make.input((2, 6, 3, 7)), groups=2, dims=2, training=training)
        x = make.input((3, 5, 19))
        yield make("bare", x, weight=False, bias=False, running=op.name == UPDATING, groups=5)
        yield make("volume", make.input((2, 3, 2, 3, 8)), bias=False, eps=0.5, momentum=0.9)
        if op.name != INSTANCE:
            yield make("matrix", make.input((7, 18)), groups=3)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = CallMaker(op, dtype, draw)
        x = make.input((2, 4, 2, 5))
        digits = dtypes.format_of(dtype).digits
        # The squares of these leave the range of float16; in other dtypes, of a type narrower than theirs.
        scale = 2.0 ** {torch.float16: 9, torch.float64: 200}.get(dtypes.real_of(dtype), 40)
        inputs = {
            "large-mean": x.data + 2.0 ** (digits - 1 if dtype in dtypes.HALVES else digits // 2 + 1),
            "constant": np.full(x.shape, 2.5),
            "zero": np.zeros(x.shape),
            "large": x.data * scale,
            "small": x.data / scale,
        }
        if not dtype.is_complex:
            inputs |= {name: draw.sprinkled(x, [float(name)], share=0).data for name in ("nan", "inf")}
        for label, data in inputs.items():
            eps = 2.0**-12 / scale**2 if label == "small" and dtype != torch.float16 else 1e-5
            # A running variance in float16 can hold only a small share of the large one.
            momentum = 2.0**-10 if label == "large" else 0.3
            options: dict[str, Any] = {"groups": 2, "dims": 2, "eps": eps, "momentum": momentum}
            x = x.with_values(data)
            yield make(label, x, **options)
            if op.name != NATIVE_GROUP:
                yield make(f"{label}-channels-last", x.laid_out(layouts.CHANNELS_LAST), **options)
            if label in ("nan", "inf") and len(_modes(op)) > 1:
                yield make(f"{label}-evaluation", x, training=False)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = CallMaker(op, dtype, draw)
        main = sorted((*sizes.MAIN_THRESHOLDS, 1024, 65537))
        widths = (*sizes.TAILS[1:], 12, 768, *(main if _FEWER_WIDTHS.covers(dtype) else sizes.THRESHOLDS))
        shapes: dict[str, Shape] = {f"width={n}": (2, 2, n) if n < 1000 else (1, 1, n) for n in widths}
        shapes |= {f"channels={n}": (2, n, 2, 3) for n in (*sizes.TAILS, 257, 1025)}
        shapes |= {f"batch={n}": (n, 2, 3) for n in (1, 17, 129, 1025)}
        shapes |= {"rank=6": (2, 3, 2, 1, 2, 3), "many-planes": (257, 257, 2)}
        if op.name != INSTANCE:
            shapes |= {f"rows={n}": (n, 3) for n in (2, 33, 4097)}
        if op.name not in (*NATIVE_BATCH, INSTANCE):
            shapes["batch=0"] = (0, 2, 3)
        if op.name in _LAYER:
            shapes |= {"width=1": (3, 1), "vector": (7,)}
        for label, shape in shapes.items():
            x = draw.ordinary(shape, dtype, -3, 5)  # a sum that keeps growing stalls a narrow accumulator
            if label.startswith("width"):
                # A last element that weighs as much as the rest cannot be dropped unseen.
                last = x.data[..., -1:] + 2 * math.isqrt(shape[-1])
                x = x.with_values(np.concatenate([x.data[..., :-1], last], -1))
            for mode, training in _modes(op).items():
                if training or x.size < 2**12:
                    groups = 1 if x.ndim < 3 else math.gcd(shape[1], 6 * 257)
                    # This epsilon keeps the gradient well conditioned even for a statistic of two elements.
                    yield make(label + mode, x, training=training, groups=groups, eps=0.5)

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = CallMaker(op, dtype, draw)
        x = make.input((3, 12, 2, 4))
        for mode, training in _modes(op).items():
            yield make(f"weight-only{mode}", x, bias=False, training=training)
            yield make(f"bias-only{mode}", x, weight=False, training=training)
            yield make(f"eps=3{mode}", x, eps=3.0, training=training)
            if op.name in _BATCH and dtype in dtypes.HALVES:
                yield make(f"float32-parameters{mode}", x, parameter_dtype=torch.float32, training=training)
        if op.name in _RUNNING:
            yield from (make(f"momentum={momentum}", x, momentum=momentum) for momentum in (0.0, 1.0))
        if op.name in _GROUP:
            yield from (make(f"groups={groups}", x, groups=groups) for groups in (3, 4, 12))
        if op.name in _LAYER:
            yield from (make(f"dims={dims}", x, dims=dims) for dims in (3, 4))
        if op.name.startswith("nn."):  # so small a spread that the default epsilon matters
            call = make("default-eps", x.with_values(x.data / 2**12))
            yield Call(call.label, *call.args[: -2 if op.name in _RUNNING else -1])


@extra_calls("errors", FUNCTIONAL_BATCH, *_GROUP, INSTANCE, *_LAYER)
def invalid_calls(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = CallMaker(op, dtype, draw)
    valid = make("", make.input((2, 6, 5)), groups=2)
    for position, operand in enumerate(valid.operands[1:], 1):
        short = operand.with_values(operand.data[:-1])
        yield Call(f"{position}=short", *(short if x is operand else x for x in valid.args))
    if op.name in _GROUP:
        yield make("groups", make.input((2, 6, 5)), groups=4)
    elif op.name in _LAYER:
        yield Call("input-shape", make.input((2, 5, 6)), *valid.args[1:])
    else:
        yield make("one-value-to-a-channel", make.input((1, 3, 1)))
        yield make("evaluation-without-statistics", valid.args[0], running=False, training=False)


@extra_calls("errors", *NATIVE_BATCH)
def no_channels(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = CallMaker(op, dtype, draw)
    for mode, training in _modes(op).items():
        valid = make("", make.input((2, 6, 5)), training=training)
        yield Call(f"vector{mode}", make.input((6,)), *valid.args[1:])


@extra_calls("values", RMS)
def complex_nan(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if dtype.is_complex:
        make = CallMaker(op, dtype, draw)
        yield make("nan", draw.sprinkled(make.input((2, 4, 2, 5)), [math.nan], share=0), dims=2)


@extra_calls("batched", *_EVALUATING_BATCH, FUNCTIONAL_GROUP, INSTANCE, *_LAYER)
def independent_rows(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make, training = CallMaker(op, dtype, draw), op.name not in _BATCH
    yield make("rows", make.input((5, 2, 7)).as_batch(), training=training, running=not training)


def _image(shape: Shape, dtype: torch.dtype, draw: Draw) -> Array:
    return draw.ordinary((*shape[:2], math.prod(shape[2:])) if LOW_RANKS.covers(dtype) else shape, dtype)


class LocalResponseNorm(Family):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield LOW_RANKS
        yield Limitation("values", "integers have no NaN or infinity", except_in=dtypes.FLOATS)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("general", _image((2, 7, 3, 5), dtype, draw), 3, alpha=0.3, beta=0.6, k=1.5)
        yield Call("even", draw.ordinary((2, 7, 9), dtype), 4, alpha=0.7)
        yield Call("defaults", draw.ordinary((2, 7, 9), dtype, -90, 90), 5)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for name in ("0", "nan", "inf"):
            yield Call(name, draw.sprinkled(draw.ordinary((2, 9, 7), dtype), [float(name)]), 3, alpha=0.3)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("batch=0", draw.ordinary((0, 3, 5), dtype), 2)
        for length in (*sizes.TAILS, 257, 4097):
            yield Call(f"channels={length}", draw.ordinary((2, length, 3), dtype), 5, alpha=0.3)
            yield Call(f"width={length}", _image((1, 3, 2, length), dtype, draw), 2, alpha=0.3)

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rank", draw.ordinary((3, 5), dtype), 2)
        yield Call("size=0", draw.ordinary((2, 3, 5), dtype), 0)

    def batched(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield Call("rows", draw.ordinary((3, 7, 5), dtype).as_batch(), 3, alpha=0.3)


Normalization().register(*_RUNNING, *_GROUP, *_LAYER)
LocalResponseNorm().register("nn.functional.local_response_norm")
describe(Traits(keeps_format=True, gradient_keeps_format=True), *_BATCH)
# OpInfo turns cuDNN off in a decorator of PyTorch's tests, not in the variant's function.
describe(
    Traits(function=partial(without_cudnn, torch.nn.functional.batch_norm), without_cudnn=True),
    f"{FUNCTIONAL_BATCH}.without_cudnn",
)
for _name in (*NATIVE_BATCH, NATIVE_GROUP, NATIVE_LAYER):
    describe(Traits(function=partial(_portable, getattr(torch.ops.aten, _name))), _name)
leave_out(Limitation("out", "the dtype and shape of saved statistics depend on the device"), *NATIVE_BATCH)
leave_out(
    Limitation("errors", "only `batch_norm` checks them", part="parameters of other lengths"), *NATIVE_BATCH
)

_MIXES_ROWS = "its statistics mix the rows of a batch"
leave_out(Limitation("batched", _MIXES_ROWS, part="training"), *_EVALUATING_BATCH)
leave_out(Limitation("batched", _MIXES_ROWS), UPDATING)

describe(Traits(layout_sensitive=True), NATIVE_GROUP)
leave_out(Limitation(("layouts", "backward-layouts"), "it takes only dense operands"), NATIVE_GROUP)
leave_out(Limitation("batched", "the number of rows is one of its arguments"), NATIVE_GROUP)

describe(Traits(differentiated=lambda call: None if call.args[1] is None else call), UPDATING)
leave_out(Limitation("gradients", "autograd refuses it on every device", part="no weight"), UPDATING)


def _with_stated_epsilon(call: Call) -> Call | None:
    if len(call.args) != 4:
        return None
    eps = dtypes.format_of(dtypes.compute_type(call.args[0].dtype)).eps
    return call.op.bind(Call(call.label, *call.args[:3], eps)) if call.args[3] is None else call


def _in_one_dtype(call: Call) -> Call:
    dtype = call.operands[0].dtype
    if all(x.dtype == dtype for x in call.operands):
        return call
    narrow = {x: x.like(dtypes.convert(x.data, dtype), dtype) for x in call.operands[1:]}
    return call.mapped("", lambda x: narrow.get(x, x) if isinstance(x, Array) else x)


def _spares_channels_last_input(call: Call) -> bool:
    """The CPU's backward then writes the input's gradient through a null pointer."""
    x = call.operands[0]
    layout = call.layout_of(x)
    if not call.derived_from or 0 in call.differentiated or x.ndim not in (4, 5) or layout is layouts.PLAIN:
        return False
    strides = layout.strides(x.shape)
    return bool(layout.lazy) or strides[1] <= max(strides[2:])


describe(Traits(fatal_on_cpu=_spares_channels_last_input), FUNCTIONAL_GROUP)
_ONLY_PARAMETERS = "on the CPU, gradients of only the parameters for a channels-last input"
leave_out(Limitation("combinations", "it kills the process", part=_ONLY_PARAMETERS), FUNCTIONAL_GROUP)


def _has_expanded_weight(call: Call) -> bool:
    """The CPU's backward takes the weight for contiguous, and so reads past the end of this one."""
    if not call.derived_from:
        return False
    weight = call.origin.args[1 if call.op.name in NATIVE_BATCH else 3]
    return weight is not None and weight.dtype not in dtypes.HALVES and call.layout_of(weight).overlaps


describe(Traits(fatal_on_cpu=_has_expanded_weight), *_BATCH)
_EXPANDED_WEIGHT = "on the CPU, gradients with an expanded weight"
leave_out(Limitation("combinations", "it reads past the storage", part=_EXPANDED_WEIGHT), *_BATCH)

describe(Traits(gradient_error=saved_statistics_errors), *BACKWARD_ERRORS)
describe(Traits(differentiated=_in_one_dtype), FUNCTIONAL_LAYER, FUNCTIONAL_GROUP)
_MIXED = Limitation("gradients", "CUDA refuses them", part="float32 parameters", only_in=dtypes.HALVES)
leave_out(_MIXED, FUNCTIONAL_LAYER, FUNCTIONAL_GROUP)

describe(Traits(differentiated=_with_stated_epsilon), RMS)
_OTHER_EPSILON = "it depends on the dtype, so a reference in double precision would have another"
leave_out(Limitation("gradients", _OTHER_EPSILON, part="the default epsilon"), RMS)
_OPEN_ROOT = "the reciprocal root of its square may be 0 or NaN"
leave_out(Limitation("values", _OPEN_ROOT, part="infinity", only_in=dtypes.COMPLEX), RMS)
