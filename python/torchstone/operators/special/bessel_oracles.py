"""Bessel functions, Airy's, and sinc, which is a spherical Bessel function of πx."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.polynomial.polynomial import polyval
from scipy import special

from torchstone.operators import Data, Expected, bounds, budgeted, dtypes, precise
from torchstone.operators.elementwise.formulas import conditioned, of_one, or_nan, pi

Function = Callable[[Data], Data]


def _scaled(row: str, scaled: Function, x: Data, dtype: torch.dtype) -> Expected:
    return budgeted(row, scaled(x), dtype)


def _growing(row: str, scaled: Function, x: Data, dtype: torch.dtype) -> Expected:
    """exp |x| overflows before the function does, so it is taken in a wider type or in two halves."""
    near = np.clip(x, -720, 720)
    if dtypes.host_is_wider(dtype):
        values = scaled(near) * np.exp(np.abs(precise(near, dtype)))
    else:
        half = np.exp(np.abs(near) / 2)
        values = scaled(near) * half * half
    return or_nan(budgeted(row, values, dtype), np.isinf(x))


def _decaying(scaled: Function, x: Data, dtype: torch.dtype) -> Expected:
    return budgeted("bessel_k", scaled(x) * np.exp(-precise(x, dtype)), dtype)


def _k0e(x: Data) -> Data:
    # SciPy halves x, which rounds if it is subnormal.
    return np.where((x > 0) & (x < 1e-20), np.log(2) - np.euler_gamma - np.log(x), special.k0e(x))


def _k1e(x: Data) -> Data:
    return np.where((x > 0) & (x < 1e-20), 1 / x, special.k1e(x))


def _oscillating(function: Function, x: Data, dtype: torch.dtype) -> Expected:
    """Near the zeros the error is absolute: some roundings of the amplitude, and one of the phase x − kπ/4.

    From 8 on, CUDA's functions promise only an absolute error, of 2.2e-6 in single precision.
    """
    size = np.abs(x)
    amplitude = np.minimum(np.sqrt(2 / np.pi / size), 1)
    scale = np.where(size < 0.5, 0, amplitude * (6 + size)) + np.where(size < 8, 0, 2.2e-6 * 2**23)
    if dtype == torch.float64:  # below 5, SciPy itself is off by up to 6 spacings
        scale = scale + np.where((size > 0.5) & (size < 5), 8, 0)
    at_infinity = np.isinf(x) & ~np.isnan(function(np.sign(x)))
    values = np.where(at_infinity, 0, function(x))
    return or_nan(conditioned("bessel_jy", values, dtype, scale), at_infinity)


of_one("special.i0e")(partial(_scaled, "i0", special.i0e))
of_one("special.i1e")(partial(_scaled, "i1", special.i1e))
of_one("i0", "special.modified_bessel_i0")(partial(_growing, "i0", special.i0e))
of_one("special.i1", "special.modified_bessel_i1")(partial(_growing, "i1", special.i1e))
for _kind, _function in {"k0": _k0e, "k1": _k1e}.items():
    of_one(f"special.scaled_modified_bessel_{_kind}")(partial(_scaled, "bessel_k", _function))
    of_one(f"special.modified_bessel_{_kind}")(partial(_decaying, _function))
for _kind in ("j0", "j1", "y0", "y1"):
    of_one(f"special.bessel_{_kind}")(partial(_oscillating, getattr(special, _kind)))


@of_one("special.spherical_bessel_j0")
def spherical_j0(x: Data, dtype: torch.dtype) -> Expected:
    wide = precise(x, dtype)
    return budgeted("sinc", np.where(x == 0, 1, np.where(np.isinf(x), 0, np.sin(wide) / wide)), dtype)


@of_one("sinc")
def sinc(x: Data, dtype: torch.dtype) -> Expected:
    """sin(πx)/(πx). The two roundings in πx move it by cos(πx) times as much."""
    wide = precise(x, dtype)
    turns = 2 * np.rint(wide.real / 2)
    half_turn = pi().astype(wide.real.dtype)
    values = np.where(x == 0, 1, np.sin(half_turn * (wide - turns)) / (half_turn * wide))
    height = np.abs(np.pi * x.imag)
    envelope = np.cosh(precise(height, dtypes.real_of(dtype)) * (1 + 2 * bounds.spacing(dtype)))
    expected = conditioned("sinc", values, dtype, np.where(x == 0, 0, 2 * envelope))
    too_large = (np.abs(x) > bounds.largest(dtype) / 4) | (envelope > bounds.largest(dtype) / 4)
    return expected.overflowing_where(too_large).unspecified_where(np.isinf(x) & dtype.is_complex)


#: From here on, 24 terms of Airy's asymptotic series reach double precision.
_ASYMPTOTIC = 10
_AIRY_TERMS = np.cumprod([1, *((6 * k - 5) * (6 * k - 1) / (72 * k) for k in range(1, 24))])


@of_one("special.airy_ai")
def airy_ai(x: Data, dtype: torch.dtype) -> Expected:
    """Four roundings of ζ = ⅔|x|^1.5 enter an exponential or a phase. Near 0, two power series cancel."""
    size = np.abs(precise(x, dtype))
    phase = 2 * size * np.sqrt(size) / 3
    amplitude = 1 / np.sqrt(np.pi * np.sqrt(size))
    step = 1 / phase.astype(np.float64)
    decaying = amplitude / 2 * np.exp(-phase) * polyval(-step, _AIRY_TERMS)
    even, odd = polyval(-step * step, _AIRY_TERMS[::2]), step * polyval(-step * step, _AIRY_TERMS[1::2])
    waving = amplitude * (np.sin(phase + np.pi / 4) * even - np.cos(phase + np.pi / 4) * odd)
    values = np.array(np.where(np.isinf(phase), 0, np.where(x < 0, waving, decaying)))
    near = size < _ASYMPTOTIC
    values[near] = special.airy(x[near])[0]
    series = np.where(size < 2.1, 4 * np.exp(phase), 0)
    scale = series + (4 + 4 * phase) * np.where(x < -1, amplitude, np.abs(values))
    expected = conditioned("airy_ai", values, dtype, scale)
    return or_nan(expected.overflowing_where((x < 0) & (phase > bounds.largest(dtype) / 4)), np.isinf(x))
