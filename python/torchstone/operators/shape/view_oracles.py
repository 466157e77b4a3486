"""Views of one operand, and the `*_copy` operators that give the same elements."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from torchstone.operators import PLAIN, Array, Data, Expected, dtypes, map_leaves, oracle
from torchstone.operators.shape.moved_results import as_shape, moved, movement

movement(views=["positive"], copies=["alias_copy"])(lambda x: x)
movement(views=["conj"])(lambda x: x.conj())
movement(views=["T", "t"], copies=["t_copy"])(np.transpose)
movement(views=["H"])(lambda x: x.conj().T)
movement(views=["mT"])(lambda x: x.swapaxes(-2, -1))
movement(views=["mH"])(lambda x: x.conj().swapaxes(-2, -1))
movement(views=["unsqueeze"], copies=["unsqueeze_copy"])(lambda x, dim: np.expand_dims(x, dim))
movement(views=["select"])(lambda x, dim, index: x.take(index, dim))
movement(either=["reshape_as"])(lambda x, other: x.reshape(other.shape))
movement(views=["expand_as"])(lambda x, other: np.broadcast_to(x, other.shape))
movement(either=["reshape"])(lambda x, *shape: x.reshape(as_shape(shape)))
movement(views=["permute"], copies=["permute_copy"])(lambda x, *dims: x.transpose(as_shape(dims)))
movement(views=["movedim"])(lambda x, *dims: np.moveaxis(x, *dims) if x.ndim else x)
movement(either=["ravel"])(np.ravel)


@oracle("real")
def real(x: Array) -> Expected:
    return moved(x.data.real, dtypes.real_of(x.dtype)).viewing(x)


@oracle("imag")
def imag(x: Array) -> Expected:
    return moved(x.data.imag, dtypes.real_of(x.dtype)).viewing(x)


def _resolved(flag: str, x: Array) -> Expected:
    """A copy exactly when the flag is set. The suite may set it on a plain operand."""
    result = moved(x.data, x.dtype)
    if x.layout is PLAIN:
        return result.maybe_viewing()
    return result if x.layout.lazy == flag else result.viewing(x)


oracle("resolve_conj")(partial(_resolved, "conj"))
oracle("resolve_neg")(partial(_resolved, "neg"))


@movement(views=["transpose"], copies=["transpose_copy"])
def transpose(x: Data, dim0: int, dim1: int) -> Data:
    return x.swapaxes(dim0, dim1) if x.ndim else x


@movement(views=["squeeze"], copies=["squeeze_copy"])
def squeeze(x: Data, dim: int | Sequence[int] | None = None) -> Data:
    """Dimensions whose size is not 1 stay."""
    if dim is None or not x.ndim:
        return x.squeeze()
    return x.squeeze(tuple(d for d in as_shape([dim]) if x.shape[d] == 1))


@movement(either=["flatten"])
def flatten(x: Data, start_dim: int = 0, end_dim: int = -1) -> Data:
    shape = x.shape or (1,)
    start, stop = start_dim % len(shape), end_dim % len(shape) + 1
    return x.reshape(*shape[:start], math.prod(shape[start:stop]), *shape[stop:])


@movement(views=["unflatten"])
def unflatten(x: Data, dim: int, sizes: Sequence[int]) -> Data:
    dim %= x.ndim
    parts = [x.shape[dim] // -math.prod(sizes) if size == -1 else size for size in sizes]
    return x.reshape(*x.shape[:dim], *parts, *x.shape[dim + 1 :])


@movement(views=["expand", "broadcast_to"], copies=["expand_copy"])
def expand(x: Data, *size: Any) -> Data:
    shape = as_shape(size)
    return np.broadcast_to(x, [x.shape[dim - len(shape)] if n == -1 else n for dim, n in enumerate(shape)])


@oracle("broadcast_tensors")
def broadcast_tensors(*operands: Array) -> list[Expected]:
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    return [moved(np.broadcast_to(x.data, shape), x.dtype).viewing(x) for x in operands]


@movement(views=["slice"])
def sliced(x: Data, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Data:
    return x[(slice(None),) * (dim % x.ndim) + (slice(start, end, step),)]


@movement(views=["narrow"], copies=["narrow_copy"])
def narrow(x: Data, dim: int, start: int | Array, length: int) -> Data:
    first = int(start.data) if isinstance(start, Array) else start
    first += x.shape[dim] if first < 0 else 0
    return sliced(x, dim, first, first + length)


@movement(views=["diagonal"], copies=["diagonal_copy"])
def diagonal(x: Data, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Data:
    return x.diagonal(min(max(offset, -x.shape[dim1]), x.shape[dim2]), dim1, dim2)


movement(views=["linalg.diagonal"])(partial(diagonal, dim1=-2, dim2=-1))


@movement(views=["unfold"], copies=["unfold_copy"])
def unfold(x: Data, dimension: int, size: int, step: int) -> Data:
    if not x.ndim:
        return x.reshape(1)[:size]
    dimension %= x.ndim
    places = np.arange(0, x.shape[dimension] - size + 1, step)[:, None] + np.arange(size)
    return np.moveaxis(x.take(places, dimension), dimension + 1, -1)


def _at_least(pad: Any, *operands: Any) -> Any:
    given = operands[0] if len(operands) == 1 else operands
    return map_leaves(lambda x: moved(pad(x.data), x.dtype).viewing(x), given)


oracle("atleast_1d")(partial(_at_least, np.atleast_1d))
oracle("atleast_2d")(partial(_at_least, np.atleast_2d))
oracle("atleast_3d")(partial(_at_least, np.atleast_3d))
