"""The processor's floating-point controls, of which each thread has its own.

The layout of C's `fenv_t` differs between systems, so the controls are told by what arithmetic gives.
"""

import ctypes
import struct
import sys

import numpy as np

#: The exceptions that trap, and the results of the probes.
Controls = tuple[int, bytes, bool]

_libc = ctypes.PyDLL(None)
_traps = getattr(_libc, "fegetexcept", int)  # only glibc can tell
_pack = struct.Struct("5d").pack
# As names, so that Python does not fold the probes into constants.
_ONE, _NUDGE, _TINY, _SUBNORMAL = 1.0, 2.0**-60, sys.float_info.min, 5e-324
_LONG_ONE, _LONG_EPS = np.longdouble(1), np.finfo(np.longdouble).eps
_seen: dict[Controls, ctypes.Array[ctypes.c_char]] = {}


def read() -> Controls:
    if traps := _traps():  # a probe would set one off
        controls = traps, b"", True
    else:
        probes = _pack(_ONE + _NUDGE, -_ONE - _NUDGE, _ONE - _NUDGE, _TINY / 3, _SUBNORMAL / _TINY)
        controls = 0, probes, bool(_LONG_ONE + _LONG_EPS - _LONG_ONE == _LONG_EPS)
    if controls not in _seen:
        _seen[controls] = ctypes.create_string_buffer(256)
        _libc.feclearexcept(-1)  # or they would be pending whenever this is put back
        _libc.fegetenv(_seen[controls])
    return controls


def write(controls: Controls) -> None:
    """Put back what `read` has given."""
    _libc.fesetenv(_seen[controls])


def departures(controls: Controls) -> list[str]:
    """From IEEE 754's defaults."""
    traps, probes, is_extended = controls
    if traps:
        return ["floating-point exceptions trap"]
    up, down, inward, result, operand = struct.unpack("5d", probes)
    rounding = "upward" if up > 1 else "downward" if down < -1 else "toward zero" if inward < 1 else None
    flushed = [name for name, value in (("results", result), ("operands", operand)) if not value]
    found = [f"rounding is {rounding}"] if rounding else []
    if flushed:
        found.append(f"subnormal {' and '.join(flushed)} are taken as zero (flush_to_zero)")
    return found if is_extended else [*found, "long double has lost precision"]


def only_flushes(controls: Controls) -> bool:
    return all(text.endswith("(flush_to_zero)") for text in departures(controls))
