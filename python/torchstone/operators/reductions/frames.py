"""The shapes of the spaces: which dimensions are reduced, and which take the sizes that vary.

A frame such as `r2xKxR` has a token for each dimension. `R` is the `length`, and is reduced. `K` is the
number of `lines`, and `O` a third size, `outer`. A number is a fixed size, and `r` marks a reduced one.
"""

import math
from dataclasses import dataclass

from torchstone.operators import Dim, Pick, Shape
from torchstone.operators.reductions.reduction_family import ReductionSpec

_ONE = {
    "first": ("RxK", "1xRxK", "Rx2xK", "RxKx1", "2xRxK"),
    "last": ("KxR", "2xKxR", "Kx1xR", "1xKxR", "1x2xKxR", "2x1xKx1xR"),
    "middle": ("OxRxK", "KxRxO", "OxRx1xK", "Ox1xKxRx1", "1xOxRxKx1"),
}
_LONE = ("R", "1xR", "Rx1", "1x1xR")
_WHOLE = ("rKR", "rKxR", "RxrK", "r2xrKxR", "rKxr1xRxr2", "r1xrKxr2xr1xR")
_SEVERAL = ("rOxKxR", "KxrOxR", "rOxRxK", "RxKxrOxr1", "1xKxRxrO", "rOx1xRxKxr1", "KxRx2xrO")
#: For an operator that keeps just one dimension.
_ALL_BUT_ONE = {"first": ("RxK", "r2xRxK"), "last": ("KxR", "Kxr2xR"), "middle": ("rOxKxR", "rOxKxr1xR")}
#: Below so many elements a call costs little more than its overhead, whatever the operator.
_SMALL = 16_000


@dataclass(frozen=True)
class Site:
    shape: Shape
    reduced: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.shape[axis] for axis in self.reduced)

    @property
    def is_whole(self) -> bool:
        return len(self.reduced) == len(self.shape)


def _frames(spec: ReductionSpec) -> dict[str, tuple[str, ...]]:
    if spec.reduces_others:
        return _ALL_BUT_ONE
    classes = dict(_ONE) if "one" in spec.dim_kinds else {}
    classes["whole"] = _WHOLE if "whole" in spec.dim_kinds else _LONE
    if "several" in spec.dim_kinds:
        classes["several"] = _SEVERAL
    return classes


def _shape(frame: str, lines: int, length: int, outer: int) -> Shape:
    sizes = {"K": lines, "R": length, "O": outer, "KR": lines * length}
    tokens = (token.removeprefix("r") for token in frame.split("x"))
    return tuple(int(token) if token.isdecimal() else sizes[token] for token in tokens)


def pick_site(spec: ReductionSpec, pick: Pick, work: float) -> Site:
    """`work` is the cost of one element. A vector of one element stands for a 0-dim tensor."""
    frame = pick.among("shape", _frames(spec))
    tokens = frame.split("x")
    least_kept = int(spec.empty == "refused" or spec.reduces_others)
    least_reduced = max(spec.min_length, least_kept, spec.empty != "result")
    lines = Dim("lines", min(least_reduced, 1) if "rK" in frame else least_kept)
    # The sizes of a class of frames must not depend on its member, so the fixed ones count only when large.
    fixed = math.prod(_shape(frame, 1, 1, 1))

    def cost(*sizes: int) -> float:
        count = math.prod(sizes)
        return count + max(count - _SMALL, 0) * (fixed * work - 1)

    sizes = pick.sizes(
        lines if "K" in frame else Dim("lines", 1, 1),
        Dim("length", least_reduced),
        Dim("outer", 17) if "O" in frame else Dim("outer", 1, 1),
        cost=cost,
    )
    shape = _shape(frame, *sizes)
    if shape == (1,) and not spec.min_length:
        return Site((), ())
    return Site(shape, tuple(axis for axis, token in enumerate(tokens) if token[0] in "rR"))
