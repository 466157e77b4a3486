"""ATen's `convolution` and its backward, the kernels that need no vendor library, `im2col` and `col2im`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from torchstone.operators import PLAIN, Aten, Call, Limitation, Operator, Traits, describe, leave_out
from torchstone.operators.spatial.convolution_calls import NARROW_PLANES
from torchstone.operators.spatial.spatial_kernels import BACKWARD, FORWARD, SpatialKernel, masked, with_out

SLOW_BACKWARD = "_slow_conv2d_backward.output_mask"
_GENERAL = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
_SLOW = ("kernel", "bias", "stride", "padding")
_TRANSPOSED = (*_SLOW, "output_padding", "dilation")
#: By kernel, its arguments after the input and the weight. A backward one takes the gradient before those.
SIGNATURES = {
    "convolution": ("bias", *_GENERAL),
    "convolution_backward": ("bias_sizes", *_GENERAL, "mask"),
    "_slow_conv2d_forward": _SLOW,
    SLOW_BACKWARD: ("kernel", "stride", "padding", "mask"),
    "slow_conv_transpose2d": _TRANSPOSED,
    "slow_conv_transpose3d": _TRANSPOSED,
    **dict.fromkeys(
        ("slow_conv_dilated2d", "slow_conv_dilated3d", "_conv_depthwise2d", "conv_depthwise3d"),
        (*_SLOW, "dilation"),
    ),
}
_GEOMETRY = {"kernel": "3", "stride": "2", "padding": "1", "dilation": "2", "output_padding": "1"}


@dataclass(eq=False)
class ConvolutionKernel(SpatialKernel):
    """A `rank` of 0 stands for any."""

    points: ClassVar = {
        "general": _GEOMETRY | {"groups": "2", "bias": "True", "values": "whole"},
        "transposed": _GEOMETRY | {"transposed": "True", "rank": "1", "mask": "101", "values": "whole"},
        "pointwise": {"kernel": "1", "input": "channels-last", "mask": "010"},
    }

    def function(self) -> Callable[..., Any]:
        return masked(self.info.op) if self.is_backward else self.info.op

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from (*super().limitations(op), NARROW_PLANES)
        yield Limitation("combinations", "the public operators have them", part="kernels wider than 7")
        if self.info.overload == SLOW_BACKWARD:
            yield Limitation(
                "combinations",
                "the CPU's kernel relies on `convolution_backward` for that",
                part="an input and a weight that are not both contiguous or both channels-last",
            )
        if self.rank:
            yield Limitation(
                "combinations", "`convolution` never passes them on", part="empty and unbatched inputs"
            )


class ColumnKernel(SpatialKernel):
    points: ClassVar = {
        "general": _GEOMETRY | {"values": "whole"},
        "unbatched": {"input": "unbatched", "kernel": "1"},
    }


def _may_overrun(call: Call) -> bool:
    """oneDNN's gradient of a strided, pointwise weight corrupts the heap for some channels-last images."""
    _, x, weight, _, stride, *_, mask = call.args
    is_pointwise = weight.shape[2:] == (1, 1) and max(stride) > 1
    return is_pointwise and any(mask[1:]) and any(call.layout_of(y) is not PLAIN for y in (x, weight))


def _public(*names: str) -> tuple[str, ...]:
    return tuple(f"nn.functional.{name}" for name in names)


_ALL = _public(*(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)))
for _rank, _info in (
    (0, Aten("convolution", BACKWARD, of=_ALL)),
    (0, Aten("convolution_backward", BACKWARD, of=_ALL)),
    (2, with_out("_slow_conv2d_forward", BACKWARD, "conv2d", out="_slow_conv2d_forward.output")),
    (
        2,
        with_out(SLOW_BACKWARD, BACKWARD, "conv2d", out="_slow_conv2d_backward.grad_input"),
    ),
    (2, with_out("slow_conv_transpose2d", FORWARD, "conv_transpose2d")),
    (3, with_out("slow_conv_transpose3d", FORWARD, "conv_transpose3d")),
    (2, Aten("slow_conv_dilated2d", FORWARD, of=_public("conv2d"))),
    (3, Aten("slow_conv_dilated3d", FORWARD, of=_public("conv3d"))),
    (2, with_out("_conv_depthwise2d", BACKWARD, "conv2d", on_cpu=False)),
    (3, Aten("conv_depthwise3d", BACKWARD, of=_public("conv3d"), on_cpu=False)),
):
    ConvolutionKernel(_info, _rank).add()
ColumnKernel(with_out("im2col", FORWARD, "unfold"), 2).add()
ColumnKernel(with_out("col2im", BACKWARD, "unfold"), 2).add()
describe(Traits(fatal_on_cpu=_may_overrun), "aten.convolution_backward")
leave_out(
    Limitation(
        "combinations",
        "oneDNN's channels-last kernel may write out of bounds",
        part="on the CPU, gradients of a strided 1 × 1 weight and its bias, for non-contiguous operands",
    ),
    "aten.convolution_backward",
)
