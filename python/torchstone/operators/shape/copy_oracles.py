"""`copy_`, `copy`, `_to_copy`, `alias` and `torch.tensor`, for which there is no OpInfo."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Reference, dtypes, exact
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


def from_data(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> Reference:
    """The data holds only values of the dtype."""
    dtype = dtype or dtypes.parse(data.dtype.name)
    return Reference(exact(np.array(data, dtypes.numpy_type(dtype)), dtype).maybe_viewing())
