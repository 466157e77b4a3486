"""The dtypes: names, groups, number formats, and rounding that does not go through PyTorch."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from torchstone.core import float_errors
from torchstone.core.errors import unknown

Data = NDArray[Any]
#: An array, or numbers that NumPy takes for one. Its own ArrayLike admits no arithmetic.
Values = Any

SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
INTEGERS = (torch.uint8, *SIGNED, torch.uint16, torch.uint32, torch.uint64)
HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32, torch.float64)
COMPLEX = (torch.complex32, torch.complex64, torch.complex128)
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)
WITHOUT_INFINITY = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
INEXACT = (*FLOATS, *COMPLEX)
ALL = (torch.bool, *INTEGERS, *FLOATS, *COMPLEX, *FLOAT8)
#: The dtypes that take part in type promotion with every other.
COMMON = (torch.bool, torch.uint8, *SIGNED, *FLOATS, torch.complex64, torch.complex128)


@cache
def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


_BY_NAME = {name_of(dtype): dtype for dtype in ALL}
_ALIASES = {
    "byte": "uint8", "char": "int8", "short": "int16", "int": "int32", "long": "int64",
    "half": "float16", "float": "float32", "double": "float64",
    "chalf": "complex32", "cfloat": "complex64", "cdouble": "complex128",
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64",
    "f16": "float16", "f32": "float32", "f64": "float64",
}  # fmt: skip


def parse(name: str) -> torch.dtype:
    """The dtype that `float16`, `torch.float16`, `half` or `FP16` means."""
    key = name.strip().lower().removeprefix("torch.")
    try:
        return _BY_NAME[_ALIASES.get(key, key)]
    except KeyError:
        raise unknown("dtype", name, _BY_NAME) from None


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def can_promote(first: torch.dtype, second: torch.dtype) -> bool:
    """Whether one call may mix the two. 8-bit floats mix with nothing, and uint16 only with floats."""
    try:
        torch.promote_types(first, second)
    except RuntimeError:
        return False
    return True


def real_of(dtype: torch.dtype) -> torch.dtype:
    """The dtype of a complex number's parts; any other dtype is its own."""
    return dtype.to_real()


@cache
def compute_type(dtype: torch.dtype) -> torch.dtype:
    """The type that PyTorch documents for intermediate results: at least single precision."""
    if dtype in HALVES or dtype in FLOAT8:
        return torch.float32
    return torch.complex64 if dtype == torch.complex32 else dtype


@cache
def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    """What holds this dtype's values on the host: double precision, or the integer type itself."""
    if is_inexact(dtype):
        return np.dtype(np.complex128 if dtype.is_complex else np.float64)
    return np.dtype(name_of(dtype))


def widest_float() -> type[np.floating[Any]]:
    """Long double, where it has more digits and more range than double. On Apple silicon and Windows not."""
    info = np.finfo(np.longdouble)
    return np.longdouble if info.nmant > 52 and info.maxexp > 1024 else np.float64


def host_is_wider(dtype: torch.dtype) -> bool:
    """Whether NumPy has a type in which an oracle's own errors are negligible beside those of `dtype`."""
    return real_of(dtype) != torch.float64 or widest_float() is not np.float64


@dataclass(frozen=True)
class Format:
    """A binary floating-point format."""

    eps: float  #: the spacing just above 1; the unit roundoff is half of it
    tiny: float  #: the smallest normal number
    max: float

    @property
    def digits(self) -> int:
        return 1 - round(math.log2(self.eps))

    @property
    def subnormal(self) -> float:
        return self.tiny * self.eps


@cache
def format_of(dtype: torch.dtype) -> Format:
    info = torch.finfo(real_of(dtype))
    # torch.finfo gives this format the eps of one with a third fraction bit.
    eps = 0.25 if dtype == torch.float8_e5m2fnuz else info.eps
    return Format(eps, info.smallest_normal, info.max)


@cache
def range_of(dtype: torch.dtype) -> tuple[int, int]:
    """The least and greatest value of an integer dtype or bool."""
    if dtype == torch.bool:
        return 0, 1
    info = np.iinfo(numpy_type(dtype))
    return int(info.min), int(info.max)


def is_convertible(values: Values, dtype: torch.dtype) -> Data:
    """Where a cast is defined: not for NaN, or a float out of range, into an integer."""
    data = np.asarray(values)
    if data.dtype.kind in "biu" or is_inexact(dtype) or dtype == torch.bool:
        return np.ones(data.shape, np.bool_)
    least, most = range_of(dtype)
    whole = np.trunc(data.real)
    return np.asarray((whole >= float(least)) & (whole < float(most + 1)))


_EXPONENT_BITS = np.array(0x7FF << 52, np.int64)


@cache
def _limits(dtype: torch.dtype) -> tuple[Data, Data, Data]:
    """As arrays, into which NumPy would otherwise turn them at each use."""
    form = format_of(dtype)
    return np.array(form.tiny), np.array(form.max), np.array(form.eps)


def ulp(values: Values, dtype: torch.dtype) -> Data:
    """The spacing of `dtype` at the magnitude of each value; finite even where the value is not."""
    tiny, most, eps = _limits(dtype)
    size = np.fmin(np.fmax(np.abs(values).astype(np.float64, copy=False), tiny), most)
    return (size.view(np.int64) & _EXPONENT_BITS).view(np.float64) * eps


def make_complex(real: Values, imag: Values) -> Data:
    """`real + imag·i`, with infinities, NaNs and signed zeros left in their own part."""
    real, imag = np.asarray(real), np.asarray(imag)
    shape = real.shape if real.shape == imag.shape else np.broadcast(real, imag).shape
    result = np.empty(shape, np.promote_types(np.promote_types(real.dtype, np.complex128), imag.dtype))
    result.real, result.imag = real, imag
    return result


_ROUNDED = frozenset({*INEXACT, *FLOAT8} - {torch.float64, torch.complex128})
#: Up to this size, NumPy's own rounding to float16 is the quicker. It is not vectorised.
_FEW_HALVES = 512


def convert(values: Values, dtype: torch.dtype) -> Data:
    """The values as `dtype` holds them, in its `numpy_type`: floats round to even, integers wrap."""
    data, held_as = np.asarray(values), numpy_type(dtype)
    if dtype == torch.bool or (data.dtype == held_as and dtype not in _ROUNDED):
        return data.astype(held_as, copy=False)
    with float_errors.ignoring():
        if dtype == torch.float32:
            return data.real.astype(np.float32).astype(held_as)
        if dtype == torch.complex128:
            return data.astype(held_as, copy=False)
        if dtype == torch.complex64:
            return data.astype(np.complex64).astype(held_as)
        if dtype.is_complex:
            return make_complex(convert(data.real, real_of(dtype)), convert(data.imag, real_of(dtype)))
        data = data.real.astype(held_as, copy=False)
        if dtype == torch.float64 or not dtype.is_floating_point:
            return data
        if dtype == torch.float16 and data.size <= _FEW_HALVES:
            return data.astype(np.float16).astype(held_as)
        spacing = ulp(data, dtype)
        rounded = np.rint(data / spacing) * spacing
        if dtype == torch.bfloat16:  # it has the range of float32
            return np.asarray(rounded).astype(np.float32).astype(held_as)
        return np.where(np.abs(rounded) > format_of(dtype).max, np.copysign(np.inf, data), rounded)
