"""`copy_`, `copy`, `_to_copy` and `alias`, for which there is no OpInfo."""

from dataclasses import replace
from typing import Any

import torch

from torchstone.operators import Array, Reference
from torchstone.operators.shape.cast_oracles import converted, spread, values_in
from torchstone.operators.shape.moved_results import moved


def copy(x: Array, source: Array) -> Reference:
    return Reference(replace(spread(values_in(source, x.dtype), x.shape), host=x.host))


def copy_into(x: Array, source: Array, non_blocking: bool = False) -> Reference:
    result = copy(x, source).result
    return Reference(result.viewing(x), updates={x: result})


def to_copy(x: Array, dtype: torch.dtype | None = None, **options: Any) -> Reference:
    return Reference(converted(x, dtype or x.dtype, copy=True, **options))


def alias(x: Array) -> Reference:
    return Reference(moved(x.data, x.dtype).viewing(x))
