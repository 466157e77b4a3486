"""The kernels of upsampling, padding and grid sampling, forward and backward."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from torchstone.operators import Aten, Limitation, Operator, dtypes
from torchstone.operators.spatial.spatial_kernels import (
    BACKWARD,
    FORWARD,
    WIDE,
    SpatialKernel,
    masked,
    with_out,
)

#: By kernel: the mode of `interpolate`, the rank, and whether it antialiases.
UPSAMPLING = {
    **{f"upsample_nearest{rank}d": ("nearest", rank, False) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": ("nearest-exact", rank, False) for rank in (1, 2, 3)},
    "upsample_linear1d": ("linear", 1, False),
    "upsample_bilinear2d": ("bilinear", 2, False),
    "upsample_bicubic2d": ("bicubic", 2, False),
    "upsample_trilinear3d": ("trilinear", 3, False),
    **{f"_upsample_{mode}2d_aa": (mode, 2, True) for mode in ("bilinear", "bicubic", "lanczos")},
}
PADDING = {
    f"{name}_pad{rank}d": (mode, rank)
    for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
    for rank in (1, 2, 3)
}
COARSE_CUBIC = Limitation(
    "combinations",
    "weights that cancel in 8 bits leave no useful bound",
    part="`bicubic`",
    only_in=[torch.bfloat16],
)


@dataclass(eq=False)
class Upsampling(SpatialKernel):
    points: ClassVar = {
        "cropped": {"scale": "opposite", "scales": "cropped"},
        "aligned": {"scale": "1.73", "aligned": "True", "input": "channels-last"},
    }

    mode: str

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation(
            "combinations",
            "CUDA's kernels do not keep such coordinates inside the input",
            part="results larger than the scales allow",
        )
        yield Limitation(
            "combinations",
            "some kernels then ignore the scale",
            part="other scales than 1 and 2 for a size that stays or doubles",
        )


@dataclass(eq=False)
class PaddingKernel(SpatialKernel):
    points: ClassVar = {"mixed": {"pads": "mixed"}, "cropping": {"pads": "crop-before", "input": "unbatched"}}

    mode: str


class GridSampleBackward(SpatialKernel):
    points: ClassVar = {
        "bilinear": {"points": "5", "padding": "reflection", "aligned": "True"},
        "grid-only": {"points": "5", "mask": "grid", "padding": "border"},
        "input-only": {"points": "5", "mask": "input", "mode": "nearest"},
    }

    def function(self) -> Callable[..., Any]:
        return masked(self.info.op)

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("outliers", "kernels differ in whether a weight of zero spreads a NaN")
        yield Limitation(
            "combinations",
            "16-bit coordinates round too coarsely for a tight bound",
            part="far points, and planes wider than 7 in bfloat16 and 56 in float16",
            only_in=dtypes.HALVES,
        )
        if self.rank == 2:
            yield COARSE_CUBIC


for _suffix, _kinds in (("", FORWARD), ("_backward", BACKWARD)):
    for _name, (_mode, _rank, _antialias) in UPSAMPLING.items():
        # The CPU antialiases only in 32 and 64 bits, and CUDA has no Lanczos filter.
        _cuda = () if _mode == "lanczos" else _kinds
        _info = with_out(_name + _suffix, WIDE if _antialias else _kinds, "interpolate", cuda=_cuda)
        Upsampling(_info, _rank, _mode, any_out=_rank == 2 or not _mode.startswith("nearest")).add()
    for _name, (_mode, _rank) in PADDING.items():
        _info = with_out(_name + _suffix, _kinds, "pad")
        PaddingKernel(_info, _rank, _mode, any_out=_name == "replication_pad1d").add()
for _rank in (2, 3):
    _of = ("nn.functional.grid_sample", f"grid_sampler_{_rank}d")
    GridSampleBackward(Aten(f"grid_sampler_{_rank}d_backward", BACKWARD, of=_of), _rank).add()
