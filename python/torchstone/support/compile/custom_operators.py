"""Operators that a compiler cannot see into, and knows only by their schemas. They only move values."""

from collections.abc import Iterable
from functools import cache

import torch

PREFIX = "torch.ops.torchstone."
#: As text, since scripts need it too.
SOURCE = """
@torch.library.custom_op("torchstone::rotate_", mutates_args=["x"])
def rotate_(x: torch.Tensor) -> None:
    x.copy_(x.roll(1))

@torch.library.custom_op("torchstone::store", mutates_args=["targets"])
def store(x: torch.Tensor, targets: list[torch.Tensor]) -> None:
    for target in targets:
        target.copy_(x.roll(1))

@torch.library.custom_op("torchstone::exchange", mutates_args=["x", "y"])
def exchange(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    before = x.clone(memory_format=torch.contiguous_format)
    x.copy_(y)
    y.copy_(before)
    return before

@torch.library.custom_op("torchstone::rotated", mutates_args=[])
def rotated(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape).copy_(x.roll(1))

exchange.register_fake(lambda x, y: x.new_empty(x.shape))
rotated.register_fake(lambda x: x.new_empty(x.shape))
"""


def are_in(statements: Iterable[str]) -> bool:
    return any(PREFIX in line for line in statements)


@cache
def register() -> None:
    exec(SOURCE, {"__name__": __name__, "torch": torch})
