"""What the oracles of data movement share: exact results, views, and documented strides."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import DEVICE, Array, Expected, Shape, Values, dtypes, layouts, map_leaves, oracle

#: Takes an operand's values and the call's other arguments; gives an array, or a list of them.
Move = Callable[..., Any]
Format = torch.memory_format | None


def moved(values: Values, dtype: torch.dtype) -> Expected:
    """`exact`, for values that `dtype` already holds."""
    return Expected(np.asarray(values), dtype, is_exact=True, signed_zeros=dtypes.is_inexact(dtype))


def movement(
    *, views: Sequence[str] = (), copies: Sequence[str] = (), either: Sequence[str] = ()
) -> Callable[[Move], Move]:
    """Make a rearrangement of one operand the oracle of operators that view it, copy it, or may do either."""

    def register(move: Move) -> Move:
        def copy(x: Array, *args: Any, **kwargs: Any) -> Any:
            return map_leaves(partial(moved, dtype=x.dtype), move(x.data, *args, **kwargs))

        def view(x: Array, *args: Any, **kwargs: Any) -> Any:
            return map_leaves(lambda result: result.viewing(x), copy(x, *args, **kwargs))

        def view_or_copy(x: Array, *args: Any, **kwargs: Any) -> Any:
            return map_leaves(Expected.maybe_viewing, copy(x, *args, **kwargs))

        oracle(*views)(view)
        oracle(*copies)(copy)
        oracle(*either)(view_or_copy)
        return move

    return register


def as_shape(given: Sequence[Any]) -> Shape:
    """Sizes given one by one, or as one sequence."""
    return tuple(given[0] if len(given) == 1 and not isinstance(given[0], int) else given)


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    return all(size == 1 or one == other for size, one, other in zip(shape, first, second, strict=True))


def format_strides(shape: Shape, memory_format: Format) -> Shape:
    last = memory_format in (torch.channels_last, torch.channels_last_3d)
    return (layouts.CHANNELS_LAST if last else layouts.DENSE).strides(shape)


def formatted(result: Expected, like: Array, memory_format: Format) -> Expected:
    """`preserve_format` keeps the strides of an operand without gaps or overlaps; for others it is open."""
    if memory_format not in (None, torch.preserve_format):
        return result.with_strides(format_strides(result.shape, memory_format))
    strides = like.layout.strides(like.shape)
    order = sorted(range(like.ndim), key=lambda dim: -strides[dim])
    is_dense = same_strides(like.shape, strides, layouts.dense_strides(like.shape, tuple(order)))
    return result.with_strides(strides) if is_dense else result


def is_host(device: Any, default: bool) -> bool:
    """Whether a `device` argument puts the result on the host."""
    return default if device is None else device is not DEVICE
