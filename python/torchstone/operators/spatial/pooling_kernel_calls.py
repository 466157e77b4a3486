"""The kernels of pooling and unpooling, forward and backward."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from torchstone.operators import Aten, Limitation, Operator
from torchstone.operators.spatial.spatial_kernels import BACKWARD, FORWARD, WIDE, SpatialKernel, with_out

#: The backward kernel of MPS, which finds the maxima again.
WITHOUT_INDICES = "max_pool2d_backward"


@dataclass(eq=False)
class PoolingKernel(SpatialKernel):
    is_max: bool = True

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        if self.is_max and self.is_backward and self.info.overload != WITHOUT_INDICES:
            yield Limitation(
                "combinations",
                "some kernels take them to be as the forward pass left them",
                part="indices that are not contiguous or, for sliding windows, channels-last",
            )


class SlidingKernel(PoolingKernel):
    points: ClassVar = {
        "general": {
            "kernel": "3",
            "stride": "2",
            "padding": "1",
            "dilation": "2",
            "ceil_mode": "True",
            "divisor": "unpadded",
            "length": "8",
        },
        "tiled": {"input": "channels-last", "divisor": "3"},
    }


class AdaptiveKernel(PoolingKernel):
    points: ClassVar = {"uneven": {"output": "mixed"}, "halved": {"output": "half", "input": "channels-last"}}

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation(
            "combinations", "CUDA may run out of shared memory for them", part="planes wider than 1025"
        )


class FractionalKernel(PoolingKernel):
    points: ClassVar = {"general": {"share": "0.71"}}


class UnpoolingKernel(SpatialKernel):
    points: ClassVar = {"general": {"kernel": "3", "stride": "2", "padding": "1"}}


for _rank in (2, 3):
    _name = f"adaptive_avg_pool{_rank}d"
    AdaptiveKernel(with_out(f"_{_name}", FORWARD, _name, out=f"{_name}.out"), _rank, is_max=False).add()
    _out = f"{_name}_backward.grad_input" if _rank == 3 else None
    AdaptiveKernel(with_out(f"_{_name}_backward", BACKWARD, _name, out=_out), _rank, is_max=False).add()

    _name = f"avg_pool{_rank}d"
    _info = with_out(f"{_name}_backward", BACKWARD if _rank == 2 else WIDE, _name, cuda=BACKWARD)
    SlidingKernel(_info, _rank, is_max=False).add()

    _name = f"fractional_max_pool{_rank}d"
    FractionalKernel(with_out(_name, FORWARD, _name, out=f"{_name}.output"), _rank).add()
    FractionalKernel(with_out(f"{_name}_backward", BACKWARD, _name), _rank).add()

    for _suffix, _kinds in (("", FORWARD), ("_backward", BACKWARD)):
        _name = f"adaptive_max_pool{_rank}d"
        AdaptiveKernel(with_out(_name + _suffix, _kinds, _name), _rank).add()
        _name = f"max_pool{_rank}d"
        SlidingKernel(with_out(f"{_name}_with_indices{_suffix}", _kinds, _name), _rank).add()

    _name = f"max_unpool{_rank}d"
    UnpoolingKernel(with_out(_name, FORWARD, _name), _rank).add()
SlidingKernel(
    Aten(WITHOUT_INDICES, BACKWARD, of=("nn.functional.max_pool2d",), on_cpu=False, cuda=()), 2
).add()
