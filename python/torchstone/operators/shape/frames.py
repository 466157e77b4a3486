"""Shapes for spaces: two dimensions of any size among a few small ones, and operands to fill them."""

import math
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from torchstone.operators import Array, Dim, Draw, Pick, Shape, dtypes, tiled

#: The special values that a copy can lose: in arithmetic with a mask, or in a float register.
MOVED_VALUES = ("nan", "-inf", "zero", "subnormal")


@dataclass(frozen=True)
class Frame:
    """In `2xLxN`, the operator works along L, and N is the size that the other dimensions bring."""

    parts: tuple[str, ...]

    @property
    def rank(self) -> int:
        return len(self.parts)

    @property
    def axis(self) -> int:
        return self.parts.index("L")

    def dim(self, name: str, part: str = "N") -> Dim:
        return Dim(name) if part in self.parts else Dim(name, 1, 1)

    def shape(self, length: int, others: int) -> Shape:
        return tuple(length if x == "L" else others if x == "N" else int(x) for x in self.parts)

    def lines(self, others: int) -> int:
        return math.prod(self.shape(1, others))


Frames = dict[str, dict[str, Frame]]


def frames(**classes: str) -> Frames:
    return {
        name: {text: Frame(tuple(text.split("x"))) if text != "none" else Frame(()) for text in texts.split()}
        for name, texts in classes.items()
    }


_LAST = "2xNxL Nx3xL 1xNxL Nx1xL 2x3xNxL 1xNx2xL Nx2x1x2xL"
_INNER = "2xLxN NxLx3 NxLx4 1xLxN NxLx1 NxLx8 Lx2xN LxNx3 2xLxNx3 2x2xLxN 1xNxLx2 2x1xLx2xN 2xNx1xLx1x2"
#: For an operator with a `dim`. Kernels differ by whether anything lies before it, and after it.
ALONG = frames(rows="NxL", vector="L", columns="LxN", last=_LAST, inner=_INNER)
#: The same in fewer classes, for an operator that is made of others.
BRIEFLY_ALONG = frames(last=f"NxL {_LAST}", vector="L", inner=f"LxN {_INNER}")
#: For an operator that treats all dimensions alike.
ANY_RANK = frames(matrix="NxL", vector="L", higher="2xNxL NxLx3 Nx1xL 2xNxLx3 1xNx2xL Nx2x1x2xL")


def pick_frame(pick: Pick, classes: Frames = ALONG) -> Frame:
    return pick.among("shape", classes)


def pick_dim(pick: Pick, axis: int, rank: int) -> int:
    return axis - rank if pick.detail("from-end", (False, True)) else axis


def pick_sizes(pick: Pick, frame: Frame, weight: float = 1) -> tuple[int, int]:
    """L and N, where an element costs `weight`."""
    length, others = pick.sizes(
        frame.dim("length", "L"), frame.dim("others"), cost=lambda *n: weight * math.prod(frame.shape(*n))
    )
    return length, others


def pick_shape(pick: Pick, classes: Frames = ANY_RANK, weight: float = 1) -> Shape:
    frame = pick_frame(pick, classes)
    return frame.shape(*pick_sizes(pick, frame, weight))


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return tuple(size if place == dim % len(shape) else n for place, n in enumerate(shape))


def elements(draw: Draw, shape: Shape, dtype: torch.dtype) -> Array:
    """Mostly distinct, so that a misplaced one shows; integers have all their bits in use."""
    return tiled(
        shape, partial(draw.ordinary if dtypes.is_inexact(dtype) else draw.any_integers, dtype=dtype)
    )


@cache
def _round_numbers(dtype: torch.dtype) -> dict[str, Any]:
    numbers: dict[str, Any] = {"one": 1, "true": True}
    if dtype.is_signed:
        numbers["minus-one"] = -1
    if dtype.is_floating_point and dtype not in dtypes.FLOAT8:
        numbers |= {"minus-zero": -0.0, "least": -dtypes.format_of(dtype).max}
    return numbers


def pick_number(pick: Pick, draw: Draw, dtype: torch.dtype) -> Any:
    """A Python number to fill with. Zero, and others whose bytes are all alike, may be a `memset`."""
    classes = {"any": {"any": elements(draw, (), dtype).data.item()}, "zero": {"zero": 0}}
    return pick.among("number", classes | {"round": _round_numbers(dtype)})
