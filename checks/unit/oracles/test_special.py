"""SciPy shares ancestors with PyTorch's kernels, so the special functions are held against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import torch
from scipy.signal import windows

from torchstone.accuracy.compare import compare
from torchstone.catalogue.oracles import ORACLES
from torchstone.core.arrays import array
from torchstone.operators.families import load_oracles

load_oracles()

DOUBLE = torch.float64


def gamma_tail(a, low, high):
    return mp.gammainc(a, low, high, regularized=True)


def third_kind(n, x):
    return mp.chebyu(n, x) - (mp.chebyu(n - 1, x) if n else 0)


def fourth_kind(n, x):
    return (-1) ** n * third_kind(n, -x)


#: The true function, and ranges that each meet another of the oracle's or SciPy's formulas.
UNARY = {
    "erf": (mp.erf, [(-1e-9, 1e-9), (-5, 5)]),
    "erfc": (mp.erfc, [(-3, 3), (3, 27)]),
    "erfinv": (mp.erfinv, [(-1e-9, 1e-9), (-1, 1)]),
    "special.erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [(-26, 0), (0, 8), (8, 1e4)]),
    "special.ndtr": (mp.ncdf, [(-8, 8)]),
    "special.log_ndtr": (
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        [(-99, 0), (0, 38)],
    ),
    "special.ndtri": (lambda x: mp.sqrt(2) * mp.erfinv(2 * x - 1), [(0, 1e-9), (0, 1)]),
    "lgamma": (lambda x: mp.loggamma(x).real, [(-1e3, -24), (-24, -2), (-2, 3), (0, 1e-310), (3, 1e9)]),
    "digamma": (mp.digamma, [(-1e3, -3), (-3, 12), (12, 1e9)]),
    "i0": (lambda x: mp.besseli(0, x), [(-10, 10), (700, 713)]),
    "special.i1": (lambda x: mp.besseli(1, x), [(-10, 10), (-713, -700)]),
    "special.i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [(-10, 10), (10, 1e6)]),
    "special.i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [(-10, 10), (10, 1e6)]),
    "special.modified_bessel_k0": (lambda x: mp.besselk(0, x), [(0, 1e-320), (0, 3), (200, 700)]),
    "special.modified_bessel_k1": (lambda x: mp.besselk(1, x), [(0, 1e-30), (0, 3), (200, 700)]),
    "special.scaled_modified_bessel_k0": (lambda x: mp.besselk(0, x) * mp.exp(x), [(0, 3), (200, 1e4)]),
    "special.scaled_modified_bessel_k1": (lambda x: mp.besselk(1, x) * mp.exp(x), [(0, 3), (200, 1e4)]),
    "special.bessel_j0": (mp.j0, [(-8, 8), (8, 1e6)]),
    "special.bessel_j1": (mp.j1, [(-8, 8), (8, 1e6)]),
    "special.bessel_y0": (lambda x: mp.bessely(0, x), [(0, 8), (200, 1e6)]),
    "special.bessel_y1": (lambda x: mp.bessely(1, x), [(0, 8), (200, 1e6)]),
    "special.airy_ai": (mp.airyai, [(-1e4, -12), (-12, -8), (-8, 8), (8, 12), (12, 100)]),
    "special.spherical_bessel_j0": (mp.sinc, [(-9, 9), (9, 1e9)]),
    "sinc": (mp.sincpi, [(-4, 4), (4, 1e9)]),
    "logit": (lambda x: mp.log(x / (1 - x)), [(0, 1)]),
    "special.entr": (lambda x: -x * mp.log(x), [(0, 4)]),
}
BINARY = {
    "igamma": (lambda a, x: gamma_tail(a, 0, x), [((0, 2), (0, 2)), ((2, 9), (0, 9)), ((20, 60), (20, 60))]),
    "igammac": (
        lambda a, x: gamma_tail(a, x, mp.inf),
        [((0, 2), (0, 2)), ((0, 1e-25), (0, 3)), ((20, 60), (9, 99))],
    ),
    "special.zeta": (mp.zeta, [((1, 9), (0, 9)), ((1, 3), (1e3, 1e10))]),
    "special.xlog1py": (lambda x, y: x * mp.log1p(y), [((-4, 4), (-1, 4))]),
}
POLYNOMIALS = {
    "chebyshev_polynomial_t": mp.chebyt,
    "chebyshev_polynomial_u": mp.chebyu,
    "chebyshev_polynomial_v": third_kind,
    "chebyshev_polynomial_w": fourth_kind,
    "shifted_chebyshev_polynomial_t": lambda n, x: mp.chebyt(n, 2 * x - 1),
    "shifted_chebyshev_polynomial_v": lambda n, x: third_kind(n, 2 * x - 1),
    "hermite_polynomial_h": mp.hermite,
    "hermite_polynomial_he": lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n,
    "laguerre_polynomial_l": lambda n, x: mp.laguerre(n, 0, x),
    "legendre_polynomial_p": mp.legendre,
}


def drawn(*ranges):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.uniform(low, high, 12) for low, high in ranges])


def ask(name, *args, **kwargs):
    with np.errstate(all="ignore"):
        return ORACLES[name](*(array(x, DOUBLE) if isinstance(x, np.ndarray) else x for x in args), **kwargs)


def assert_true_and_tight(expected, function, *columns):
    """The oracle uses at most half of its bound, which refuses a result that has lost three digits."""
    with mp.workdps(40):
        true = [function(*map(mp.mpf, row)) for row in zip(*columns, strict=True)]
        true = np.array([np.longdouble(mp.nstr(value, 25)) for value in true])
    assert np.all(np.abs(expected.values - true) <= expected.bound / 2)
    assert compare(array(true * (1 + 2.0**-42), DOUBLE), expected)


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_operand(name):
    function, ranges = UNARY[name]
    x = drawn(*ranges)
    assert_true_and_tight(ask(name, x), function, x)


@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_operands(name):
    function, boxes = BINARY[name]
    x, y = drawn(*(box[0] for box in boxes)), drawn((0, 1), *(box[1] for box in boxes))[12:]
    assert_true_and_tight(ask(name, x, y), function, x, y)


@pytest.mark.parametrize("n", [1, 2, 5])
def test_polygamma(n):
    x = drawn((-60, 0), (0, 9), (9, 1e12))
    assert_true_and_tight(ask("polygamma", x, n), lambda x: mp.psi(n, x), x)


def test_lgamma_is_accurate_next_to_its_zeros():
    x = np.array([0.5, 0.98226306771214844, 1 + 2.0**-30, 1.499, 1.5, 2 - 2.0**-30, 2.017, 2.5])
    with mp.workdps(40):
        true = np.array([float(mp.loggamma(mp.mpf(value))) for value in x])
    assert np.allclose(ask("lgamma", x).values, true, rtol=1e-15, atol=0)


def test_mvlgamma():
    def true(x):
        return 3 * mp.log(mp.pi) + sum(mp.loggamma(x - mp.mpf(j) / 2) for j in range(4))

    x = drawn((1.5, 9))
    assert_true_and_tight(ask("mvlgamma", x, 4), true, x)


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials(name):
    x, n = drawn((-1, 1), (-3, 3)), np.arange(24.0)
    assert_true_and_tight(ask(f"special.{name}", x, n), lambda x, n: POLYNOMIALS[name](int(n), x), x, n)


def test_degrees_are_truncated_and_negative_ones_give_zero():
    found = ask("special.hermite_polynomial_he", np.full(3, 3.0), np.array([2.75, -0.5, -1]))
    assert found.values.tolist() == [8, 1, 0]


def test_logit_clamps_both_ends():
    found = ask("logit", np.array([-1, 0.5, 0.9]), eps=0.25)
    assert np.allclose(found.values, [-np.log(3), 0, np.log(3)])


def test_crossed_limits_of_logit_apply_in_the_documented_order():
    found = ask("logit", np.array([0, 0.5, 0.875]), eps=0.75)
    assert np.allclose(found.values, [np.log(3), np.log(3), -np.log(3)])


def test_the_limit_of_logit_may_be_rounded_or_kept():
    expected = ORACLES["logit"](array([1], torch.float32), eps=1e-6)
    limits = (mp.mpf(1) - 1e-6, mp.mpf(float(np.float32(1 - 1e-6))), mp.mpf(1) - 1.1e-6)
    results = [array([float(mp.log(x / (1 - x)))], torch.float32) for x in limits]
    assert [not compare(result, expected) for result in results] == [True, True, False]


def test_an_exponential_that_overflows_early_is_refused():
    assert compare(array([np.inf], DOUBLE), ask("i0", np.array([712.0])))


@pytest.mark.parametrize("sym", [True, False])
@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        *((name, {}) for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")),
        ("exponential", {"tau": 3.0}),
        ("gaussian", {"std": 4.0}),
        ("general_cosine", {"a": [0.5, 0.3, 0.2]}),
        ("general_hamming", {"alpha": 0.7}),
        ("kaiser", {"beta": 9.0}),
    ],
)
def test_windows(name, keywords, sym):
    def scipy_window(length, sym):
        return array(getattr(windows, name)(length, **keywords, sym=sym), DOUBLE)

    for length in (0, 1, 2, 17):
        expected = ask(f"signal.windows.{name}", length, sym=sym, dtype=DOUBLE, **keywords)
        assert not compare(scipy_window(length, sym), expected)
    assert compare(scipy_window(17, not sym), expected)
