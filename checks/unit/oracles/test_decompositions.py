"""The oracles of decompositions and solvers agree with mpmath, admit what is free and reject faults."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.linalg import lapack

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Satisfies
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators.linalg import (
    elimination_oracles,
    invariant_calls,
    invariant_oracles,
    matrix_function_oracles,
    matrix_norm_oracles,
    qr_oracles,
    solver_oracles,
    spectral_oracles,
)
from torchstone.operators.linalg.matrices import Matrices
from torchstone.operators.linalg.two_norms import condition


@pytest.fixture(params=[torch.float32, torch.float64, torch.complex64, torch.complex128], ids=dtypes.name_of)
def x(request):
    with np.errstate(all="ignore"), mpmath.workdps(40):
        yield Matrices(Draw("decompositions"), request.param)


def accepts(expected, *results):
    template = expected.template if isinstance(expected, Satisfies) else expected
    wanted = template if isinstance(template, tuple) else (template,)
    got = [array(values, one.dtype) for values, one in zip(results, wanted, strict=True)]
    if any(map(compare, got, wanted)):
        return False
    return not isinstance(expected, Satisfies) or not any(expected.check(*got))


def precise(a):
    return mpmath.matrix(a.data.tolist())


def numbers(value):
    return np.array(value.tolist() if isinstance(value, mpmath.matrix) else value, complex)


def assert_sharp(expected, true):
    """The true value agrees, and one that is off in the last fourteen bits does not."""
    assert accepts(expected, true)
    assert not accepts(expected, true * (1 + 2**14 * dtypes.format_of(expected.dtype).eps))


def test_unique_results_agree_with_mpmath(x):
    a, b, definite = x.general(), x.right_side(), x.symmetric(definite=True)
    assert_sharp(solver_oracles.inv(a), numbers(precise(a) ** -1))
    assert_sharp(solver_oracles.solve(a, b), numbers(precise(a) ** -1 * precise(b)))
    assert_sharp(solver_oracles.det(a), numbers(mpmath.det(precise(a))))
    assert_sharp(matrix_function_oracles.matrix_power(a, -2), numbers(precise(a) ** -2))
    assert_sharp(matrix_function_oracles.matrix_exp(a), numbers(mpmath.expm(precise(a))))
    assert_sharp(elimination_oracles.cholesky(definite), numbers(mpmath.cholesky(precise(definite))))
    assert_sharp(spectral_oracles.eigvalsh(definite), numbers(mpmath.eigh(precise(definite))[0])[:, 0])
    values = numbers(mpmath.svd(precise(a), compute_uv=False))[:, 0]
    assert_sharp(spectral_oracles.svdvals(a), values)
    assert_sharp(matrix_norm_oracles.matrix_norm(a, "nuc"), values.sum())
    assert_sharp(matrix_norm_oracles.matrix_norm(a, 1), numbers(mpmath.mnorm(precise(a), 1)))
    assert_sharp(matrix_norm_oracles.cond(a), values[0] / values[-1])


def test_least_squares_solve_the_normal_equations(x):
    x = x.resized(7, 3)
    a, b = x.general(), x.right_side()
    inverse = (precise(a).H * precise(a)) ** -1 * precise(a).H
    assert_sharp(spectral_oracles.pinv(a), numbers(inverse))
    assert_sharp(solver_oracles.lstsq(a, b)[0], numbers(inverse * precise(b)))


def test_least_squares_uses_little_of_its_own_bound_in_thousands_of_systems():
    x = Matrices(Draw("many"), torch.float64, (4000,), 4, 4)
    a, b = x.general(), x.right_side()
    expected = solver_oracles.lstsq(a, b)[0]
    assert (np.abs(expected.values - np.linalg.solve(a.data, b.data)) < expected.bound / 10).all()


@pytest.mark.parametrize("n", [1, 2, 5, 33, 129])
def test_matrices_are_well_conditioned(x, n):
    x = x.resized(n, n)
    for a in (x.general(), x.symmetric(), x.triangular(upper=True), x.cholesky_factor(upper=False)):
        assert condition(a.data) < 5


@pytest.mark.parametrize("pattern", ["dominant", "dense"])
def test_lu_needs_the_right_pivots(x, pattern):
    a = replace(x, pattern=pattern).resized(9, 9).general()
    packed, pivots = scipy.linalg.lu_factor(a.data)
    assert accepts(elimination_oracles.lu_factor(a), packed, pivots + 1)
    assert not accepts(elimination_oracles.lu_factor(a), packed, pivots)
    p, lower, upper = scipy.linalg.lu(a.data)
    assert accepts(elimination_oracles.lu(a), p, lower, upper)
    assert not accepts(elimination_oracles.lu(a), p.T, lower, upper)


def test_ldl_reads_blocks_of_two(x):
    a = replace(x, pattern="dense").resized(9, 9).symmetric(conjugate=False)
    a = a.with_values(a.data * (1 - np.eye(9)))
    packed, pivots, _ = lapack.get_lapack_funcs("sytrf", [a.data])(a.data, lower=1)
    assert (pivots < 0).any()
    assert accepts(elimination_oracles.ldl_factor(a), packed, pivots)
    assert not accepts(elimination_oracles.ldl_factor(a), packed, np.abs(pivots))


def test_info_names_the_first_failure(x):
    singular = replace(x, batch=(2,), pattern="singular")
    assert solver_oracles.inv_ex(singular.general())[1].values.tolist() == [0, 3]
    assert elimination_oracles.cholesky_ex(array(np.diag([1, 2, 3, -1, 0]), x.dtype))[1].values == 4


def test_signs_and_phases_are_free_but_must_match(x):
    phases = np.exp(1j * np.arange(5)) if x.dtype.is_complex else np.array([1, -1, -1, 1, -1])
    a, hermitian = x.general(), x.symmetric()
    u, s, vh = np.linalg.svd(a.data)
    turned = u * phases, s, vh / phases[:, None]
    assert accepts(spectral_oracles.svd(a), *turned)
    assert accepts(invariant_oracles.svd(a), *invariant_calls.of_svd(*turned))
    assert not accepts(spectral_oracles.svd(a), u * phases, s, vh)
    values, vectors = np.linalg.eigh(hermitian.data)
    assert accepts(spectral_oracles.eigh(hermitian), values, vectors * phases)
    assert accepts(invariant_oracles.eigh(hermitian), *invariant_calls.of_eigh(values, vectors * phases))
    assert not accepts(spectral_oracles.eigh(hermitian), values, vectors[:, ::-1])


def test_eigenvalues_come_in_any_order_but_once(x):
    a = x.general()
    values, vectors = np.linalg.eig(a.data)
    assert accepts(spectral_oracles.eig(a), values[::-1], -vectors[:, ::-1])
    assert accepts(invariant_oracles.eig(a), *invariant_calls.of_eig(values[::-1], -vectors[:, ::-1]))
    assert not accepts(spectral_oracles.eig(a), values, 2 * vectors)
    assert not accepts(spectral_oracles.eigvals(a), values[[0, 0, 2, 3, 4]])


def test_reflectors_give_the_q_of_lapack(x):
    a = x.resized(6, 4).general()
    (packed, tau), r = scipy.linalg.qr(a.data, mode="raw")
    q = scipy.linalg.qr(a.data, mode="economic")[0]
    assert accepts(qr_oracles.geqrf(a), packed, tau)
    assert accepts(qr_oracles.qr(a), -q, -r)
    assert not accepts(qr_oracles.qr(a), 2 * q, r / 2)
    assert_sharp(qr_oracles.householder_product(array(packed, x.dtype), array(tau, x.dtype)), q)
