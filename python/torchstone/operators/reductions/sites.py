"""The shapes of the spaces: which dimensions are reduced, and which take the sizes that vary.

A frame such as `r2xKxR` has a token for each dimension. `R` is the `length`, and is reduced. `K` is the
number of `lines`, and `O` a third size, `outer`. A number is a fixed size, and `r` marks a reduced one.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from torchstone.operators import Dim, Kind, Pick, Shape, dtypes
from torchstone.operators.reductions.reduction_family import ReductionSpec

_OUTER = ("RxK", "OxRxK", "KxRxO", "1xRxK", "RxKx1", "OxRx1xK", "Ox1xKxRx1", "1xKxRxOx1")
_INNER = ("KxR", "OxKxR", "Kx1xR", "1xKxR", "1xKxOxR", "Ox1xKx1xR")
_WHOLE = ("rKR", "rKxR", "RxrK", "rOxrKxR", "rKxr1xRxrO", "r1xrKxrOxr1xR")
_SEVERAL = ("rOxKxR", "KxrOxR", "rOxRxK", "RxKxrOxr1", "1xKxRxrO", "rOx1xRxKxr1", "KxRx2xrO")
#: For an operator that keeps just one dimension.
_ALL_BUT_ONE = {"outer": ("RxK", "rOxRxK"), "inner": ("KxR", "KxrOxR"), "middle": ("rOxKxR", "rOxKxr1xR")}
#: Below so many elements a call costs little more than its overhead, whatever the operator.
_SMALL = 2100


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


def is_rich(spec: ReductionSpec, dtype: torch.dtype) -> bool:
    """Whether its sizes vary together. Kernels of their own get that, in the dtypes of models."""
    return not spec.is_composite and dtype in (torch.float32, *dtypes.HALVES)


def _frames(spec: ReductionSpec, *, rich: bool) -> Mapping[str, Sequence[str]]:
    if spec.reduces_others:
        return _ALL_BUT_ONE
    whole = _WHOLE if "whole" in spec.dim_kinds else ()
    several = _SEVERAL if "several" in spec.dim_kinds else ()
    rest: dict[str, Sequence[str]] = (
        {"whole": whole, "several": several} if rich else {"rest": (*whole, *several)}
    )
    if "one" not in spec.dim_kinds:
        return rest
    return {"outer": _OUTER, "inner": _INNER if whole else (*_INNER, "KR"), **rest}


def _shape(frame: str, lines: int, length: int, outer: int) -> Shape:
    sizes = {"K": lines, "R": length, "O": outer, "KR": lines * length}
    tokens = (token.removeprefix("r") for token in frame.split("x"))
    return tuple(int(token) if token.isdecimal() else sizes[token] for token in tokens)


def _pick_one_size(length: Dim, pick: Pick, work: float) -> list[int]:
    """A few lines of any length, or many short ones."""
    short, is_many = pick.detail("short", (2, 1, 3, 5)), pick.flag("many")
    (size,) = pick.sizes(Dim("lines", 256) if is_many else length, cost=lambda size: _cost(4 * work, size))
    return [size, length.clipped(short), 2] if is_many else [short, size, 2]


def _cost(work: float, *sizes: int) -> float:
    count = math.prod(sizes)
    return count + max(count - _SMALL, 0) * (work - 1)


def pick_site(spec: ReductionSpec, dtype: torch.dtype, pick: Pick, work: float) -> Site:
    """`work` is the cost of one element. A vector of one element stands for a 0-dim tensor."""
    rich = is_rich(spec, dtype)
    frame = pick.among("shape", _frames(spec, rich=rich))
    least_kept = int(spec.empty == "refused" or spec.reduces_others)
    least_reduced = max(spec.min_length, least_kept, int(spec.empty != "result"))
    lines = Dim("lines", min(least_reduced, 1) if "rK" in frame else least_kept)
    length, cost = Dim("length", least_reduced), partial(_cost, work)
    if not rich:
        sizes = _pick_one_size(length, pick, work)
    elif "O" in frame and pick.kind in (None, Kind.LARGE):  # three sizes by class would take too many calls
        sizes = pick.sizes(lines, length, Dim("outer", 1), cost=cost)
    else:
        sizes = [*pick.sizes(lines, length, cost=cost), 2]
    if frame == "KR":  # its lines make up the length
        sizes[0] = max(sizes[0], min(least_reduced, 1))
    shape = _shape(frame, *sizes)
    if shape == (1,) and not spec.min_length:
        return Site((), ())
    return Site(shape, tuple(axis for axis, token in enumerate(frame.split("x")) if "r" in token.lower()))
