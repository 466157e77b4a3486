"""Batch normalisation's backward kernel and `out=` overloads, and the kernels of SyncBatchNorm."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    DENSE,
    PLAIN,
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Layout,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    describe,
    dtypes,
    layouts,
    leave_out,
)
from torchstone.operators.normalization.kernel_results import Results, only_wanted, widened
from torchstone.operators.normalization.line_inputs import fixed, incoming_for, lines_of, saved, statistics_of
from torchstone.operators.normalization.line_kernel_calls import mask_of, saved_epsilon, weight_of
from torchstone.operators.normalization.normalization_calls import FUNCTIONAL_BATCH, UPDATING, without_cudnn


def _kernel(overload: str, *public: str, on_cpu: bool = True) -> Aten:
    return Aten(overload, dtypes.FLOATS, of=(FUNCTIONAL_BATCH, *public), on_cpu=on_cpu)


BACKWARD = _kernel("native_batch_norm_backward", "native_batch_norm")
NO_TRAINING = _kernel("_native_batch_norm_legit_no_training", "_native_batch_norm_legit")
UPDATE_STATS = _kernel("batch_norm_update_stats")
NATIVE_OUT = _kernel("native_batch_norm.out", "native_batch_norm")
LEGIT_OUT = _kernel("_native_batch_norm_legit.out", "_native_batch_norm_legit")
NO_STATS_OUT = _kernel("_native_batch_norm_legit.no_stats_out", "_native_batch_norm_legit")
UPDATING_OUT = _kernel("_batch_norm_with_update.out", UPDATING)
STATS = _kernel("batch_norm_stats", on_cpu=False)
ELEMT = _kernel("batch_norm_elemt", on_cpu=False)
ELEMT_OUT = _kernel("batch_norm_elemt.out", on_cpu=False)
GATHER = _kernel("batch_norm_gather_stats", on_cpu=False)
GATHER_COUNTS = _kernel("batch_norm_gather_stats_with_counts", on_cpu=False)
BACKWARD_REDUCE = _kernel("batch_norm_backward_reduce", on_cpu=False)
BACKWARD_ELEMT = _kernel("batch_norm_backward_elemt", on_cpu=False)

NATIVE_OUTS = (NATIVE_OUT, LEGIT_OUT, NO_STATS_OUT, UPDATING_OUT)
OUTS = (*NATIVE_OUTS, ELEMT_OUT)
#: For a 16-bit input, these are given only float32 parameters.
WIDE_ONLY = (BACKWARD, BACKWARD_ELEMT, *NATIVE_OUTS)


@dataclass(frozen=True)
class Setting:
    """One call of any of these kernels. Each reads the fields that apply to it."""

    info: Aten
    dtype: torch.dtype
    draw: Draw
    shape: Shape
    layout: Layout = PLAIN
    statistics: str = "ordinary"
    #: The initials of the parameters that are given, and of the gradients that are asked for.
    given: str = "wb"
    wanted: str = "iwb"
    #: Whether parameters and running statistics have at least 32 bits.
    wide: bool = True
    training: bool = True
    tracked: bool = True
    momentum: float = 0.3
    eps: float = 0.01
    #: The number of processes that share the batch.
    world: int = 3

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def count(self) -> int:
        return math.prod(self.shape) // self.channels

    @property
    def compute_type(self) -> torch.dtype:
        return dtypes.compute_type(self.dtype)

    @property
    def parameter_dtype(self) -> torch.dtype:
        return self.compute_type if self.wide else self.dtype

    def lines(self) -> Array:
        return lines_of(self.channels, self.count, self.dtype, self.draw, self.statistics)

    def image(self, lines: Array) -> Array:
        data = lines.data.reshape(self.channels, self.shape[0], *self.shape[2:]).swapaxes(0, 1)
        return lines.like(np.ascontiguousarray(data), self.dtype).laid_out(self.layout)

    def affine(self) -> list[Array | None]:
        return [
            self.draw.ordinary(self.channels, self.parameter_dtype) if x in self.given else None for x in "wb"
        ]

    def running(self, *, written: bool = True) -> list[Array | None]:
        if not self.tracked:
            return [None, None]
        parts = (self.draw.ordinary(self.channels, self.parameter_dtype, low, 3) for low in (-3, 0.25))
        return [replace(x, written=written) for x in parts]

    def target(self, shape: Shape, dtype: torch.dtype) -> Array:
        return array(np.full(shape, 77), dtype).as_written()

    def for_backward(self) -> tuple[Array, Array, Array, Array, Array | None]:
        """The incoming gradient, the input, its statistics, and the weight."""
        x = self.lines()
        statistics = statistics_of(x, saved_epsilon(self.count))
        mean, scale = (saved(part.ravel(), self.compute_type) for part in statistics)
        weight = None
        if "w" in self.given or self.wanted != "i":
            weight = weight_of((self.channels,), self.parameter_dtype, self.draw)
        return self.image(incoming_for(x, *statistics, self.draw)), self.image(fixed(x)), mean, scale, weight


def _dense(x: Array | None) -> Array | None:
    return x and x.laid_out(DENSE)


def _backward(setting: Setting) -> Call:
    """In evaluation, the saved statistics are empty, as the CPU and cuDNN leave them."""
    incoming, x, *statistics, weight = setting.for_backward()
    if not setting.training:
        statistics = [saved(np.zeros(0), setting.compute_type) for _ in statistics]
    parameters = map(_dense, (weight, *setting.running(written=False)))
    return Call(
        "", incoming, x, *parameters, *statistics, setting.training, setting.eps, mask_of(setting.wanted)
    )


def _no_training(setting: Setting) -> Call:
    x = setting.image(setting.lines())
    return Call("", x, *setting.affine(), *setting.running(written=False), setting.momentum, setting.eps)


def _update_stats(setting: Setting) -> Call:
    return Call("", setting.image(setting.lines()), *setting.running(), setting.momentum)


def _native_out(setting: Setting) -> Call:
    info = setting.info
    running = [] if info is NO_STATS_OUT else setting.running()
    mode = [] if info is UPDATING_OUT else [setting.training]
    outs = {"out": setting.target(setting.shape, setting.dtype).laid_out(setting.layout)}
    outs |= {
        x: setting.target((setting.channels,), setting.compute_type) for x in ("save_mean", "save_invstd")
    }
    x = setting.image(setting.lines())
    return Call("", x, *setting.affine(), *running, *mode, setting.momentum, setting.eps, **outs)


def _stats(setting: Setting) -> Call:
    return Call("", setting.image(setting.lines()), setting.eps)


def _elemt(setting: Setting) -> Call:
    """The statistics are those of all processes, so they need not be the input's."""
    x = setting.image(setting.lines())
    mean, scale = (
        setting.draw.ordinary(setting.channels, setting.compute_type, low, 2) for low in (-2, 0.25)
    )
    outs = {}
    if setting.info is ELEMT_OUT:
        outs["out"] = setting.target(setting.shape, setting.dtype).laid_out(setting.layout)
    return Call("", x, *setting.affine(), mean, scale, setting.eps, **outs)


def _gather(setting: Setting) -> Call:
    """CUDA holds the counts, and their sum, in the dtype of the running statistics, or else of the input."""
    draw, shape = setting.draw, (setting.world, setting.channels)
    counted_in = setting.parameter_dtype if setting.tracked else setting.dtype
    most = (256 if counted_in in dtypes.HALVES else 2**20) // setting.world
    counts = fixed(draw.integers(setting.world, counted_in, 2, most))
    mean = draw.ordinary(
        shape, setting.compute_type, *((62, 66) if setting.statistics == "large-mean" else (-2, 2))
    )
    variance = draw.ordinary(shape, setting.compute_type, 0.1, 4)
    scale = variance.with_values(1 / np.sqrt(variance.data + setting.eps))
    x = saved(np.zeros((2, setting.channels)), setting.dtype)
    last = counts if setting.info is GATHER_COUNTS else int(counts.data[0])
    return Call("", x, mean, scale, *setting.running(), setting.momentum, setting.eps, last)


def _backward_reduce(setting: Setting) -> Call:
    return Call("", *setting.for_backward(), *mask_of(setting.wanted))


def _backward_elemt(setting: Setting) -> Call:
    """The sums are over the elements of all processes, of which this one is the first."""
    *operands, weight = replace(setting, wanted="i").for_backward()
    counts = np.append(setting.count, setting.draw.integers(setting.world - 1, torch.int32, 1, 99).data)
    means = (setting.draw.ordinary(setting.channels, setting.compute_type, -1, 1).data for _ in range(2))
    sums = (saved(x * counts.sum(), setting.compute_type) for x in means)
    return Call("", *operands, _dense(weight), *sums, saved(counts, torch.int32))


_BUILDERS: dict[Aten, Callable[[Setting], Call]] = {
    BACKWARD: _backward,
    NO_TRAINING: _no_training,
    UPDATE_STATS: _update_stats,
    STATS: _stats,
    BACKWARD_REDUCE: _backward_reduce,
    BACKWARD_ELEMT: _backward_elemt,
    **dict.fromkeys(NATIVE_OUTS, _native_out),
    **dict.fromkeys((ELEMT, ELEMT_OUT), _elemt),
    **dict.fromkeys((GATHER, GATHER_COUNTS), _gather),
}
#: The modes of those that have more than one.
MODES = {
    BACKWARD: ("training", "evaluation", "untracked"),
    NATIVE_OUT: ("training", "evaluation", "untracked"),
    LEGIT_OUT: ("training", "evaluation"),
    **dict.fromkeys((UPDATE_STATS, GATHER, GATHER_COUNTS), ("training", "untracked")),
}


def call_of(setting: Setting, mode: str = "training", label: str = "") -> Call:
    setting = replace(setting, training=mode != "evaluation", tracked=mode != "untracked")
    is_untracked = setting.info is NO_STATS_OUT or not setting.tracked
    if setting.info in NATIVE_OUTS and setting.dtype in dtypes.HALVES and is_untracked and not setting.given:
        setting = replace(setting, given="w")  # without a float32 operand, the CPU saves 16-bit statistics
    return _BUILDERS[setting.info](setting).variant("", label=label)


class BatchNormKernel(AtenFamily):
    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("combinations", "its callers handle it themselves", part="an empty batch")
        if op.aten in WIDE_ONLY:
            reason = "the CPU and CUDA want other dtypes of statistics with them, or CUDA refuses them"
            yield Limitation("combinations", reason, part="16-bit parameters", only_in=dtypes.HALVES)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        assert op.aten
        setting = Setting(op.aten, dtype, draw, (2, 6, 3, 7))
        yield call_of(setting, label="general")
        layout = layouts.CHANNELS_LAST if op.aten in OUTS else PLAIN
        other = replace(setting, shape=(3, 5, 4, 2), layout=layout, given="w", wanted="i", world=2)
        mode = MODES.get(op.aten, ["training"])[:2][-1]
        yield call_of(other, mode, label=mode)


def _without_reserve(x: torch.Tensor, *args: Any, **outs: torch.Tensor) -> Results:
    """Only cuDNN knows its size, so PyTorch's cuDNN path puts a new tensor in its place.

    In torch 2.11 the dispatcher frees that tensor before it returns it, which corrupts the heap.
    """
    reserve = x.new_empty(0, dtype=torch.uint8)
    return tuple(without_cudnn(UPDATING_OUT.op, x, *args, **outs, reserve=reserve)[:3])


BatchNormKernel().declare(*_BUILDERS)
describe(Traits(function=only_wanted(BACKWARD)), BACKWARD.name)
describe(
    Traits(function=only_wanted(BACKWARD_REDUCE, lambda *args: (args[5], *args[5:]))), BACKWARD_REDUCE.name
)
describe(Traits(function=only_wanted(NO_TRAINING, lambda *_: [True])), NO_TRAINING.name)
describe(Traits(function=widened(UPDATE_STATS)), UPDATE_STATS.name)
describe(Traits(function=_without_reserve, without_cudnn=True), UPDATING_OUT.name)
leave_out(
    Limitation(("typical", "combinations"), "it corrupts the heap in torch 2.11", part="cuDNN's kernel"),
    UPDATING_OUT.name,
)

describe(Traits(layout_sensitive=True), *(x.name for x in OUTS))
leave_out(
    Limitation(
        "layouts", "kernels take `out` to lie as the input does, and its space has both memory formats"
    ),
    *(x.name for x in OUTS),
)
leave_out(
    Limitation(
        "combinations", "kernels take some for contiguous", part="other layouts of per-channel operands"
    ),
    *(x.name for x in (BACKWARD, BACKWARD_REDUCE, BACKWARD_ELEMT)),
)
leave_out(
    Limitation(
        "combinations", "CUDA takes their dtype from it", part="gradients of parameters without a weight"
    ),
    BACKWARD.name,
    BACKWARD_REDUCE.name,
)
