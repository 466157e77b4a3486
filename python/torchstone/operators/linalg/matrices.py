"""Seeded matrices with known structure and a small condition number, made without a matrix product."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch

from torchstone.operators import Array, Data, Draw, array, dtypes
from torchstone.operators.linalg.matrix_parts import adjoint, transposed

#: dominant: one large element in each row and column, among noise whose 2-norm is about 0.3.
#: dense: noise alone, so pivots are close contests. identity: all eigenvalues are equal.
#: singular: the last matrix of the batch has a zero row and column. The other two have rank 1 and 0.
Pattern = Literal["dominant", "dense", "identity", "singular", "rank-one", "zero"]
ANY_RANK: tuple[Pattern, ...] = ("dense", "singular", "rank-one", "zero")


@dataclass(frozen=True)
class Matrices:
    """Makes the operands of one call: a batch of `m` × `n` matrices, and right sides with `k` columns."""

    draw: Draw
    dtype: torch.dtype
    batch: tuple[int, ...] = ()
    m: int = 5
    n: int = 5
    k: int = 3
    pattern: Pattern = "dominant"
    scale: float = 1.0
    #: What to put in elements that the operator must not read.
    unread: float | None = None
    #: The batch of the right sides, if it is another.
    other_batch: tuple[int, ...] | None = None

    @property
    def label(self) -> str:
        return "x".join(map(str, (*self.batch, self.m, self.n)))

    def resized(self, m: int, n: int) -> "Matrices":
        return replace(self, m=m, n=n)

    def _noise(self) -> Data:
        data = self.draw.ordinary((*self.batch, self.m, self.n), self.dtype, -1, 1).data
        if self.pattern == "dense":
            return data
        if self.pattern == "rank-one":
            return np.ones_like(data) * np.outer(1 + np.arange(self.m) % 3, 1 + np.arange(self.n) % 3)
        return data * (0 if self.pattern in ("identity", "zero") else 0.2 / math.sqrt(max(self.m, self.n, 1)))

    def _diagonal(self, *, signed: bool) -> Data:
        count = min(self.m, self.n)
        if self.pattern in ("dense", "rank-one", "zero"):
            return np.zeros((self.m, self.n))
        sizes = 0.75 + 0.75 * (self.draw.permutation(count).data + 0.5) / max(count, 1)
        signs = 2 * self.draw.mask((*self.batch, count)).data - 1 if signed else 1
        result = np.zeros((*self.batch, self.m, self.n))
        result[..., range(count), range(count)] = 1 if self.pattern == "identity" else sizes * signs
        return result

    def _finished(self, data: Data, unread: Data | bool = False) -> Array:
        data = data * self.scale
        if self.pattern == "singular":
            last, middle = (-1,) * len(self.batch), min(self.m, self.n) // 2
            data[last][middle] = data[last][:, middle] = 0
        return array(data if self.unread is None else np.where(unread, self.unread, data), self.dtype)

    def _other_triangle(self, upper: bool) -> Data:
        return np.tri(self.m, self.n, -1, dtype=bool) if upper else ~np.tri(self.m, self.n, dtype=bool)

    def general(self) -> Array:
        """Each matrix has its rows in an order of its own, so that elimination must exchange them."""
        data = self._noise() + self._diagonal(signed=True)
        if self.pattern == "dominant":
            order = np.argsort(self.draw.rng("rows").random((*self.batch, self.m, 1)), -2, kind="stable")
            data = np.take_along_axis(data, order, -2)
        return self._finished(data)

    def symmetric(self, *, upper: bool = False, definite: bool = False, conjugate: bool = True) -> Array:
        noise = self._noise()
        mirrored = adjoint(noise) if conjugate else transposed(noise)
        data = (noise + mirrored) / 2 + self._diagonal(signed=not definite)
        return self._finished(data, self._other_triangle(upper))

    def triangular(self, *, upper: bool, unit: bool = False) -> Array:
        other = self._other_triangle(upper)
        data = np.where(other, 0, self._noise() + self._diagonal(signed=True))
        return self._finished(data, other | (unit & np.eye(self.m, dtype=bool)))

    def cholesky_factor(self, *, upper: bool) -> Array:
        noise = np.triu(self._noise(), 1) if upper else np.tril(self._noise(), -1)
        return self._finished(noise + self._diagonal(signed=False))

    def lu_factors(self) -> tuple[Array, Array]:
        steps = np.arange(min(self.m, self.n))
        pivots = self.draw.rng("pivots").integers(steps, self.m, (*self.batch, len(steps))) + 1
        return self._finished(self._noise() + self._diagonal(signed=True)), array(pivots, torch.int32)

    def ldl_factors(self) -> tuple[Array, Array]:
        """D has a 2 × 2 block in rows 2 and 3 of every four."""
        packed, pivots = self.lu_factors()
        exchanges = pivots.data.copy()
        exchanges[..., 2::4] *= -1
        exchanges[..., 1 : self.n - 1 : 4] = exchanges[..., 2::4]
        coupling = (np.arange(self.n) % 4 == 1) * np.eye(self.n, k=-1) / 4
        return packed.with_values(np.tril(packed.data) + coupling), pivots.with_values(exchanges)

    def reflectors(self) -> tuple[Array, Array]:
        """Householder vectors below the diagonal, and the scales that make their reflectors unitary."""
        data = self.draw.ordinary((*self.batch, self.m, self.n), self.dtype, -1, 1).data
        below = np.tril(data, -1)[..., : self.m]
        squares = 1 + sum(np.moveaxis(below.real**2 + below.imag**2, -2, 0), np.zeros(below.shape[-1]))
        tau = np.broadcast_to(1 / squares, (*self.batch, below.shape[-1]))
        scales = dtypes.make_complex(1.6 * tau, 0.8 * tau) if self.dtype.is_complex else 2 * tau
        return self._finished(data, ~self._other_triangle(True)), array(scales, self.dtype)

    def right_side(self, *, left: bool = True) -> Array:
        batch = self.batch if self.other_batch is None else self.other_batch
        return self.draw.ordinary((*batch, *((self.m, self.k) if left else (self.k, self.m))), self.dtype)
