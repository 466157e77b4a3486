"""Matrix norms and condition numbers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, dtypes, oracle, within
from torchstone.operators.linalg.matrix_parts import transposed
from torchstone.operators.linalg.stability import backward_error, spectral_error, stable
from torchstone.operators.linalg.two_norms import condition, norm2, singular_values
from torchstone.operators.reductions.lines import Dim, cast
from torchstone.operators.reductions.vector_norm_oracles import norm_of, vector_norm

Order = float | str


@oracle("linalg.matrix_norm")
def matrix_norm(
    x: Array,
    ord: Order = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Expected:
    """The greatest or least of some sums or singular values is off by no more than any of them."""
    if ord == "fro":
        return vector_norm(x, 2, dim, keepdim, dtype=dtype)
    x = cast(x, dtype)
    x = replace(x, data=np.moveaxis(x.data, dim, (-2, -1)))
    if isinstance(ord, str) or abs(ord) == 2:
        values = singular_values(x.data)
        errors = np.broadcast_to(spectral_error(x) * values[..., :1], values.shape)
    else:
        values, errors = norm_of(x.data if math.isinf(ord) else transposed(x.data), 1, x.dtype)
    if isinstance(ord, str):
        value, error = values.sum(-1), errors.sum(-1)
    else:
        value = values.max(-1, initial=0) if ord > 0 else values.min(-1, initial=np.inf)
        error = np.broadcast_to(errors, values.shape).max(-1, initial=0)
    if keepdim:
        value, error = (np.expand_dims(part, tuple(dim)) for part in (value, error))
    return within(value, dtypes.real_of(x.dtype), error, "a matrix norm")


@oracle("linalg.norm")
def norm(
    x: Array, ord: Order | None = None, dim: Dim = None, keepdim: bool = False, **options: Any
) -> Expected:
    dims = (dim,) if isinstance(dim, int) else tuple(range(x.ndim) if dim is None else dim)
    if ord is not None and len(dims) == 2:
        return matrix_norm(x, ord, dims, keepdim, **options)
    return vector_norm(x, 2 if ord is None else float(ord), dims, keepdim, **options)


@oracle("linalg.cond")
def cond(a: Array, p: Order | None = None) -> Expected:
    """The least singular value has κ times the relative error of the greatest.

    Each row or column of an inverse is off by κ·‖A⁻¹‖ backward errors, so any of its norms by at most n times
    that. And its least norm is ‖A⁻¹‖/κ or more.
    """
    kappa, real = condition(a.data)[..., 0, 0], dtypes.real_of(a.dtype)
    if p is None or p in (2, -2):
        value = 1 / kappa if p == -2 else kappa
        return stable(value, real, spectral_error(a) * (kappa + 1) * value)
    inverse, n = np.linalg.inv(a.data), a.shape[-1]
    size = matrix_norm(replace(a, data=inverse), p).values
    growth = np.minimum(n * norm2(inverse)[..., 0, 0] / size, math.sqrt(n) * kappa)
    value = matrix_norm(a, p).values * size
    return stable(value, real, (spectral_error(a) + backward_error(a) * kappa * growth) * value)
