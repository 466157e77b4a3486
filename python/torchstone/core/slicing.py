"""Makes a strided view by slicing, permuting and expanding, for devices whose `as_strided` cannot."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from torchstone.core.layouts import Layout, Shape


@dataclass(frozen=True)
class Slicing:
    """`storage[window].view(block)[index].permute(order).expand(shape)`, less the steps that do nothing."""

    window: slice
    block: Shape
    index: tuple[slice, ...]
    order: Shape
    shape: Shape

    def _steps(self) -> list[tuple[str, tuple[Any, ...]]]:
        sizes = tuple(len(range(size)[part]) for size, part in zip(self.block, self.index, strict=True))
        steps: list[tuple[str, tuple[Any, ...]]] = [("__getitem__", (self.window,))]
        if len(self.block) != 1:
            steps.append(("view", self.block))
        if sizes != self.block:
            steps.append(("__getitem__", self.index))
        if list(self.order) != sorted(self.order):
            steps.append(("permute", self.order))
        if tuple(sizes[dim] for dim in self.order) != self.shape:
            steps.append(("expand", self.shape))
        return steps

    def apply(self, storage: torch.Tensor) -> torch.Tensor:
        for method, argument in self._steps():
            storage = getattr(storage, method)(argument)
        return storage

    def __str__(self) -> str:
        """The steps as Python, to follow the storage's name."""
        return "".join(
            f"[{', '.join(map(_source, argument))}]" if method == "__getitem__" else f".{method}({argument})"
            for method, argument in self._steps()
        )


def _source(part: slice) -> str:
    return f"{part.start or ''}:{part.stop}" + (f":{part.step}" if (part.step or 1) > 1 else "")


def slicing(shape: Shape, layout: Layout) -> Slicing | None:
    """None if no slice of a dense block has this layout, as when its rows interleave."""
    strides, start, rank = layout.strides(shape), layout.offset, len(shape)
    if not all(shape):
        return Slicing(slice(start, start), shape, tuple(map(slice, shape)), tuple(range(rank)), shape)
    moving = sorted((d for d in range(rank) if shape[d] > 1 and strides[d]), key=lambda d: -strides[d])
    still = [dim for dim in range(rank) if dim not in moving]
    block, index, length = [1] * len(still), [slice(1)] * len(still), 1
    if moving:
        # Every stride but the innermost is a row of the block. That one is a step along the last row.
        *outer, inner = moving
        span = (shape[inner] - 1) * strides[inner] + 1
        length = shape[outer[0]] * strides[outer[0]] if outer else span
        rows = [length, *(strides[dim] for dim in outer)]
        pairs = list(zip(outer, pairwise(rows), strict=True))
        if span > rows[-1] or any(whole % row or shape[dim] * row > whole for dim, (whole, row) in pairs):
            return None
        block += [*(whole // row for _, (whole, row) in pairs), rows[-1]]
        index += [*(slice(shape[dim]) for dim in outer), slice(0, span, strides[inner])]
    if start + length > layout.extent(shape):
        return None
    order = tuple(map([*still, *moving].index, range(rank)))
    return Slicing(slice(start, start + length), tuple(block), tuple(index), order, shape)
