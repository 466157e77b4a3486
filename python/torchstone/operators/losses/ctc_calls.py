"""Connectionist temporal classification. A shape is frames, rows, classes and labels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Shape,
    Traits,
    array,
    finite_part,
)
from torchstone.operators.losses.loss_family import Loss, Maker

_SHAPE = (13, 5, 7, 4)
_SIZES = [
    (1, 1, 3, 0), (2, 2, 3, 1), (17, 2, 4, 8),
    (5, 17, 3, 2), (5, 130, 3, 2), (5, 1025, 3, 2), (5, 2, 33, 2), (5, 2, 257, 2), (5, 2, 4097, 2),
]  # fmt: skip
_LONG = [(33, 2, 4, 15), (65, 2, 4, 17), (257, 1, 5, 65), (1100, 1, 40, 513)]


def log_probabilities(draw: Draw, shape: Shape, dtype: torch.dtype) -> Array:
    logits = draw.ordinary(shape, torch.float64, -2, 2).data
    # Rounding to float32 hides the last bits of exp and log, which differ between machines.
    return array((logits - np.log(np.exp(logits).sum(-1, keepdims=True))).astype(np.float32), dtype)


def alignable(make: Maker) -> list[Any]:
    """Labels avoid the first class and the last, so that either can be the blank. All rows can be aligned."""
    frames, rows, classes, labels = make.shape
    log_p = log_probabilities(make.draw, (frames, rows, classes), make.dtype)
    input_lengths = make.draw.integers(rows, torch.int64, max(2 * labels, frames - 4, 1), frames).data
    target_lengths = make.draw.integers(rows, torch.int64, 0, labels).data
    input_lengths[0], target_lengths[0] = frames, labels
    targets = make.draw.integers((rows, max(labels, 1)), torch.int64, 1, classes - 2)
    lengths = (array(x, torch.int64) for x in (input_lengths, target_lengths))
    return [log_p, targets, *lengths]


def _normalised(call: Call, log_probs: Array, direction: Data) -> Data:
    """Backward assumes a log-softmax, so it is the derivative only along directions that keep the total."""
    p = np.exp(log_probs.data)
    return direction - (p * direction).sum(-1, keepdims=True) / p.sum(-1, keepdims=True)


def exponents(call: Call, order: int) -> Data:
    """A posterior is exp(α + β + loss). These cancel, and each frame rounds them at the size of the loss."""
    log_probs = call.args[0]
    sizes = np.abs(finite_part(log_probs.data)).mean(-1, keepdims=True).sum(0)
    return np.broadcast_to(sizes * math.sqrt(log_probs.shape[0]) / 4 * _share(call), log_probs.shape)


def _share(call: Call) -> Data | float:
    """What a mean makes of each row's gradient."""
    if len(call.args) != 4 or call.kwargs.get("reduction", "mean") != "mean":
        return 1.0
    lengths = np.ravel(call.args[3].data if isinstance(call.args[3], Array) else call.args[3])
    return np.reshape(1 / np.maximum(lengths, 1) / lengths.size, (*call.args[0].shape[1:-1], 1))


class Ctc(Loss):
    def traits(self) -> Traits:
        return Traits(direction=_normalised, cancelling=exponents)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("batched", "its batch is not dimension 0, along which rows are repeated")
        yield Limitation("outliers", "whether a NaN on no path reaches the result is unspecified")
        stride = "the CPU ignores their stride, and reads and writes out of bounds"
        yield Limitation("combinations", stride, part="concatenated targets that are not contiguous")
        yield Limitation("double-backward", "PyTorch has no formula for it")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().typical(op, dtype, draw)
        # Only here does the backward kernel get the incoming gradient itself.
        yield Call("defaults/none", *alignable(Maker(draw, dtype, _SHAPE)), reduction="none")

    def arguments(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().arguments(op, dtype, draw)
        log_p, targets, frames, lengths = alignable(Maker(draw, dtype, _SHAPE))
        joined = array(targets.data[np.arange(_SHAPE[3]) < lengths.data[:, None]], torch.int64)
        first = [x.with_values(x.data[0]) for x in (targets, frames, lengths)]
        forms = {
            "concatenated": [log_p, joined, frames, lengths],
            "int32": [log_p, *(array(x.data, torch.int32) for x in (targets, frames, lengths))],
            "lists": [log_p, targets, frames.data.tolist(), lengths.data.tolist()],
            "host-lengths": [log_p, targets, frames.on_host(), lengths.on_host()],
            "unbatched": [log_p.with_values(log_p.data[:, 0]), *first],
        }
        for label, operands in forms.items():
            yield from self.each_reduction(label, operands)

    def values(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().values(op, dtype, draw)
        log_p, targets, frames, lengths = alignable(Maker(draw, dtype, _SHAPE))
        repeated = targets.with_values(np.ones(targets.shape))
        # Four equal labels need seven frames.
        short = [log_p, repeated, frames.with_values([6, 7, 3, 1, 13]), lengths.with_values([4, 4, 4, 0, 4])]
        for zero in (False, True):
            yield from self.each_reduction(f"too-short/zero_infinity={zero}", short, zero_infinity=zero)
        frame = np.arange(_SHAPE[0])[:, None, None] == 2  # every path crosses it
        others = {
            "improbable": log_p.with_values(log_p.data * 100),
            "impossible": draw.sprinkled(log_p, [-math.inf]),
            "nan-frame": log_p.with_values(np.where(frame, np.nan, log_p.data)),
        }
        for label, scores in others.items():
            yield from self.each_reduction(label, [scores, targets, frames, lengths])
        for shape in _LONG:
            yield Call(f"shape={shape}", *alignable(Maker(draw, dtype, shape)), reduction="none")

    def model_sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """A minute of speech, with more labels than a block of a GPU has threads."""
        yield Call("long-transcript", *alignable(Maker(draw, dtype, (2300, 1, 32, 1100))), reduction="sum")

    def errors(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield from super().errors(op, dtype, draw)
        log_p, targets, frames, lengths = alignable(Maker(draw, dtype, _SHAPE))
        yield Call("too-many-frames", log_p, targets, frames.with_values(frames.data + 1), lengths)
        yield Call("too-many-labels", log_p, targets, frames, lengths.with_values(lengths.data + 1))
        yield Call("blank-past-the-classes", log_p, targets, frames, lengths, blank=_SHAPE[2])


Ctc(
    alignable,
    lambda make: {"blank": make.shape[2] - 1, "zero_infinity": True},
    shapes=[_SHAPE],
    size_shapes=_SIZES,
    special=(),
).register("nn.functional.ctc_loss")
