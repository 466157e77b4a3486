"""The backward kernel of connectionist temporal classification, with its lengths as lists."""

from collections.abc import Iterator
from typing import Any

import torch

from torchstone.operators import Aten, AtenFamily, Call, Calls, Draw, Limitation, Operator, Shape, Traits
from torchstone.operators.losses.ctc_calls import alignable
from torchstone.operators.losses.loss_family import Maker

#: Frames, rows, classes and labels. CUDA has other kernels where one of the first three is this large.
_LARGE = ((230, 1, 5, 20), (5, 200, 3, 2), (5, 2, 2300, 2))


def ctc_loss_backward(grad: torch.Tensor, *arguments: Any, blank: int, zero_infinity: bool) -> torch.Tensor:
    """The table of forward variables is each backend's own, so it comes from the device's forward kernel."""
    saved = torch.ops.aten._ctc_loss.default(*arguments, blank, zero_infinity)
    gradient: torch.Tensor = torch.ops.aten._ctc_loss_backward.default(
        grad, *arguments, *saved, blank, zero_infinity
    )
    return gradient


def _call(label: str, shape: Shape, dtype: torch.dtype, draw: Draw, blank: int = 0) -> Call:
    log_p, targets, *lengths = alignable(Maker(draw, dtype, shape))
    grad, lists = draw.ordinary(shape[1], dtype, 0.5, 3), (x.data.tolist() for x in lengths)
    return Call(label, grad, log_p, targets, *lists, blank=blank, zero_infinity=bool(blank))


class CtcBackward(AtenFamily):
    def traits(self) -> Traits:
        return Traits(function=ctc_loss_backward)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("outliers", "whether a NaN on no path reaches the result is unspecified")
        stride = "the CPU ignores their stride, and reads and writes out of bounds"
        yield Limitation("combinations", stride, part="concatenated targets that are not contiguous")

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        yield _call("blank=last", (13, 5, 7, 4), dtype, draw, blank=6)
        yield _call("blank=0", (13, 5, 7, 4), dtype, draw)

    def sizes(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        for shape in _LARGE:
            yield _call(f"shape={shape}", shape, dtype, draw)


CtcBackward().declare(
    Aten("_ctc_loss_backward", (torch.float32, torch.float64), of=("nn.functional.ctc_loss",))
)
