"""The functions of `invariant_calls.py`, which are differentiated in the place of decompositions."""

from typing import Any

import numpy as np

from torchstone.operators import Array, Data, Expected, complex_of, dtypes, oracle
from torchstone.operators.linalg.invariant_calls import of_eig, of_eigh, of_eigvals, of_qr, of_svd
from torchstone.operators.linalg.matrix_parts import hermitian_from
from torchstone.operators.linalg.stability import spectral_error, stable
from torchstone.operators.linalg.two_norms import condition, norm2


def _closeness(matrices: Data, values: Data) -> Data:
    """The norm over the least gap between two values: by this, vectors magnify the backward error."""
    gaps = np.abs(values[..., None] - values[..., None, :]) + np.diag(np.full(values.shape[-1], np.inf))
    return 1 + norm2(matrices) / gaps.min((-2, -1), keepdims=True, initial=np.inf)


def _expected(a: Array, results: tuple[Data, ...], sensitivity: Data) -> tuple[Expected, ...]:
    relative = spectral_error(a) * sensitivity.max(initial=1)
    types = [complex_of(a.dtype) if x.dtype.kind == "c" else dtypes.real_of(a.dtype) for x in results]
    return tuple(map(stable, results, types, (relative * np.abs(x).max(initial=0) for x in results)))


@oracle("linalg.eigh.invariants")
def eigh(a: Array, UPLO: str = "L") -> tuple[Expected, ...]:
    matrices = hermitian_from(a.data, UPLO == "U")
    values, vectors = np.linalg.eigh(matrices)
    return _expected(a, of_eigh(values, vectors), _closeness(matrices, values))


@oracle("linalg.eig.invariants")
def eig(a: Array) -> tuple[Expected, ...]:
    values, vectors = np.linalg.eig(a.data)
    return _expected(a, of_eig(values + 0j, vectors), condition(vectors) * _closeness(a.data, values))


@oracle("linalg.eigvals.invariants")
def eigvals(a: Array) -> tuple[Expected, ...]:
    return _expected(a, of_eigvals(np.linalg.eigvals(a.data) + 0j), 3 * condition(a.data) ** 3)


@oracle("linalg.qr.invariants", "qr.invariants")
def qr(a: Array, **_: Any) -> tuple[Expected, ...]:
    return _expected(a, of_qr(*np.linalg.qr(a.data)), condition(a.data[..., : a.shape[-2]]))


@oracle("linalg.svd.invariants", "svd.invariants")
def svd(a: Array, compute_uv: bool = True, **_: Any) -> tuple[Expected, ...]:
    u, s, vh = np.linalg.svd(a.data, full_matrices=False)
    if not compute_uv:
        return _expected(a, (s,), np.ones(()))
    return _expected(a, of_svd(u, s, vh), condition(a.data) + _closeness(a.data, s))
