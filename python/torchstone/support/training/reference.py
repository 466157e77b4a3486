"""What a program must give. The bounds come from float64 alone: see docs/suites/training.md."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from torchstone.accuracy.expected import Expected, exact, within
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import Array, read
from torchstone.support.training import noise
from torchstone.support.training.programs import Program, Results, TensorOptions

#: The noise in each call under TF32: 4 cuts.
_TF32_ERROR = 2.0**-8
#: The noise in each call in 16 bits, in roundings.
_NARROW_ROUNDINGS = 4
#: A bound is this many times what the noise does.
_MARGIN, _NARROW_MARGIN = 4, 2
#: Below this share of the largest result, one is what float64 leaves of a true zero.
_VANISHING = 2.0**-40


class RandomResultsError(Exception):
    """The program's results depend on the random stream, which is the device's own."""


def arrays(results: Results) -> dict[str, Array]:
    return {name: read(x if x.layout == torch.strided else x.cpu().to_dense()) for name, x in results.items()}


def expected_results(
    program: Program, may_use_tf32: bool = True, dtype: torch.dtype = torch.float32, smooth: bool = False
) -> dict[str, Expected]:
    """`may_use_tf32`: the program has matrix products or convolutions.

    `smooth`: its results have no jump to cross, and none has few elements. One noisy run is enough.
    """
    narrow = dtype in dtypes.HALVES
    options = TensorOptions(torch.device("cpu"), torch.float64, rounded_to=dtype if narrow else None)
    state = torch.get_rng_state()
    with _unfused_attention(narrow):
        true = arrays(program(options))
        if not torch.equal(state, torch.get_rng_state()):
            again = arrays(program(options))
            if not all(np.array_equal(x.data, again[name].data, equal_nan=True) for name, x in true.items()):
                raise RandomResultsError
        error = _error(dtype, may_use_tf32)
        modes = islice(noise.modes(error, dtype), 1 if smooth else None)
        noisy = [_noisy_run(program, options, mode) for mode in modes]
    largest = max((_size(x) for x in true.values() if dtypes.is_inexact(x.dtype)), default=0.0)
    return {
        name: _expected(x, [trial[name] for trial in noisy], error, largest, dtype)
        for name, x in true.items()
        # A line search may take another number of steps, and leave another history.
        if all(name in trial and trial[name].shape == x.shape for trial in noisy)
    }


def _error(dtype: torch.dtype, may_use_tf32: bool) -> float:
    if dtype in dtypes.HALVES:
        return _NARROW_ROUNDINGS * dtypes.format_of(dtype).eps / 2
    return _TF32_ERROR if may_use_tf32 and numerics.declared.get().tf32 else noise.FLOAT32_ERROR


@contextmanager
def _unfused_attention(wanted: bool) -> Iterator[None]:
    """A device may round attention's scores and weights to 16 bits, so the noise must reach them."""
    if not wanted:
        yield
        return
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


def _noisy_run(program: Program, options: TensorOptions, mode: noise.Noise) -> dict[str, Array]:
    with mode:
        results = program(options)
    return arrays(results)


def _size(x: Array) -> float:
    return float(np.abs(x.data).max(initial=0, where=np.isfinite(x.data)))


def _expected(
    true: Array, trials: Sequence[Array], error: float, largest: float, dtype: torch.dtype
) -> Expected:
    others = np.stack([trial.data for trial in trials])
    if not dtypes.is_inexact(true.dtype):
        return exact(true.data, true.dtype).unspecified_where((others != true.data).any(axis=0))
    finite = np.isfinite(true.data) & np.isfinite(others).all(axis=0)
    movement = np.abs(others - true.data).max(initial=0, where=finite)
    size = _size(true) if _size(true) > _VANISHING * largest else largest
    bound = (_NARROW_MARGIN if dtype in dtypes.HALVES else _MARGIN) * (movement + error * size)
    stored = dtype if true.dtype == torch.float64 else true.dtype
    expected = within(true.data, stored, bound, "the CPU in float64, and what noise does to it")
    return expected if finite.all() else expected.unspecified_where(~finite)
