"""The transforms against their defining sums, and the bound against kernels that are slightly wrong."""

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.catalogue.draw import Draw
from torchstone.catalogue.oracles import ORACLES
from torchstone.core.arrays import array
from torchstone.operators import catalogue
from torchstone.operators.fourier import fourier_oracles
from torchstone.operators.fourier.fourier_oracles import TRANSFORMS

COMPLEX = torch.complex128
TAU = 8 * np.arctan(np.longdouble(1))


def drawn(shape, dtype=COMPLEX):
    return Draw("fourier").ordinary(shape, dtype)


def summed(values, sign):
    """The defining sum over the last dimension."""
    n = values.shape[-1]
    return values @ np.exp(sign * 1j * TAU * (np.outer(np.arange(n), np.arange(n)) % n) / n)


def refuses(expected, values):
    got = array(values, expected.template.dtype)
    with np.errstate(all="ignore"):
        return bool(compare(got, expected.template)) or any(expected.check(got))


@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
@pytest.mark.parametrize("n", [4, 7, 12])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_one_dimension(name, n, norm):
    x = drawn((9, 3), torch.float64 if name in ("rfft", "ihfft") else COMPLEX)
    signal = np.pad(x.data.T, [(0, 0), (0, 3)])[:, :n]
    if name in ("irfft", "hfft"):
        signal[:, n // 2 + 1 :] = signal[:, 1 : (n + 1) // 2][:, ::-1].conj()
    inverse = name.startswith("i")
    divisor = np.sqrt(n) if norm == "ortho" else n if inverse != (norm == "forward") else 1
    true = summed(signal, 1 if inverse else -1) / divisor
    true = true[:, : n // 2 + 1] if name in ("rfft", "ihfft") else true
    expected = ORACLES[f"fft.{name}"](x, n, 0, norm)
    assert not refuses(expected, true.T)
    assert refuses(expected, true.T * (1 + 2.0**-46))


def test_lengths_alone_mean_the_last_dimensions():
    x = drawn((2, 5, 6))
    true = summed(summed(x.data[:, :3], -1).swapaxes(1, 2), -1).swapaxes(1, 2)
    assert not refuses(ORACLES["fft.fftn"](x, s=(3, -1)), true)


def test_twiddle_factors_by_recurrence_are_refused():
    x = drawn(2**14, torch.complex64)
    twiddles = np.cumprod(np.array([1, *[np.exp(-2j * np.pi / x.size)] * (x.size // 2 - 1)], np.complex64))
    even, odd = np.fft.fft(x.data[::2]), np.fft.fft(x.data[1::2]) * twiddles
    assert refuses(ORACLES["fft.fft"](x), np.concatenate([even + odd, even - odd]))


def test_nan_stays_in_its_row():
    x = array([[1, np.nan], [1, 2]], torch.float64)
    with np.errstate(all="ignore"):
        expected = ORACLES["fft.fft"](x)
    assert not refuses(expected, [[np.nan, np.nan], [3, -1]])
    assert refuses(expected, [[1, 1], [3, -1]])
    assert refuses(expected, [[np.nan, np.nan], [3, np.nan]])


def test_stft_and_back():
    x, window = drawn(30, torch.float64), array([1, 2, 3, 4, 5], torch.float64)
    padded = np.concatenate([x.data[4:0:-1], x.data, x.data[-2:-6:-1]])
    frames = np.array([padded[start : start + 8] * [0, 1, 2, 3, 4, 5, 0, 0] for start in range(0, 31, 3)])
    spectra = summed(frames, -1)[:, :5].T
    assert not refuses(fourier_oracles.stft(x, 8, 3, 5, window), spectra)
    with np.errstate(all="ignore"):
        restored = fourier_oracles.istft(array(spectra, COMPLEX), 8, 3, 5, window, length=30)
    assert not compare(x, restored)
    assert compare(x.with_values(x.data * (1 + 2.0**-40)), restored)


@pytest.mark.parametrize("name", [f"fft.{kind}{rank}" for kind in TRANSFORMS for rank in ("", "2", "n")])
def test_16_bit_calls_have_lengths_that_a_gpu_supports(name, monkeypatch):
    """No CPU run has these calls."""
    points, error = [], fourier_oracles._error
    monkeypatch.setattr(fourier_oracles, "_error", lambda *args: points.append(args[2]) or error(*args))
    for axis in ("typical", "arguments", "sizes", "values", "batched"):
        for call in catalogue()[name].calls(axis, torch.float16):
            with np.errstate(all="ignore"):
                ORACLES[name](*call.args, **call.kwargs)
    assert {count.bit_count() for count in points} == {1}


@pytest.mark.parametrize(("name", "computed_in_16_bits"), [("rfft", True), ("irfft", False)])
def test_bfloat16_gives_single_precision_results(name, computed_in_16_bits):
    x = drawn((3, 16), torch.bfloat16)
    expected = ORACLES[f"fft.{name}"](x).template
    result = getattr(torch.fft, name)(torch.tensor(x.data, dtype=torch.float32))
    rounded = array(result.numpy().real, torch.bfloat16).data + (result.numpy() - result.numpy().real)
    assert compare(array(result.numpy(), result.dtype), expected) == []
    assert (compare(array(rounded, result.dtype), expected) == []) is computed_in_16_bits
