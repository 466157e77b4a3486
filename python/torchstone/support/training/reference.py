"""What a program must give in float32. The bounds come from float64 alone: see docs/suites/training.md."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from torchstone.accuracy.expected import Expected, exact, within
from torchstone.core import dtypes, numerics
from torchstone.core.arrays import Array, read
from torchstone.support.training import noise
from torchstone.support.training.programs import Program, Results, TensorOptions

CPU_FLOAT64 = TensorOptions(torch.device("cpu"), torch.float64)

#: The noise in each call: 64 roundings of float32, or 4 cuts of TF32.
_ERROR, _TF32_ERROR = 2.0**-18, 2.0**-8
#: A bound is this many times what the noise does.
_MARGIN = 4
#: Below this share of the largest result, one is what float64 leaves of a true zero.
_VANISHING = 2.0**-40


class RandomResultsError(Exception):
    """The program's results depend on the random stream, which is the device's own."""


def arrays(results: Results) -> dict[str, Array]:
    return {name: read(x if x.layout == torch.strided else x.cpu().to_dense()) for name, x in results.items()}


def expected_results(program: Program, may_use_tf32: bool = True) -> dict[str, Expected]:
    """`may_use_tf32`: the program has matrix products or convolutions."""
    state = torch.get_rng_state()
    true = arrays(program(CPU_FLOAT64))
    if not torch.equal(state, torch.get_rng_state()):
        again = arrays(program(CPU_FLOAT64))
        if not all(np.array_equal(x.data, again[name].data, equal_nan=True) for name, x in true.items()):
            raise RandomResultsError
    error = _TF32_ERROR if may_use_tf32 and numerics.declared.get().tf32 else _ERROR
    noisy = list(_noisy_runs(program, error))
    largest = max((_size(x) for x in true.values() if dtypes.is_inexact(x.dtype)), default=0.0)
    return {
        name: _expected(x, [trial[name] for trial in noisy], error, largest)
        for name, x in true.items()
        # A line search may take another number of steps, and leave another history.
        if all(name in trial and trial[name].shape == x.shape for trial in noisy)
    }


def _noisy_runs(program: Program, error: float) -> Iterator[dict[str, Array]]:
    for mode in noise.modes(error):
        with mode:
            results = program(CPU_FLOAT64)
        yield arrays(results)


def _size(x: Array) -> float:
    return float(np.abs(x.data).max(initial=0, where=np.isfinite(x.data)))


def _expected(true: Array, trials: Sequence[Array], error: float, largest: float) -> Expected:
    others = np.stack([trial.data for trial in trials])
    if not dtypes.is_inexact(true.dtype):
        return exact(true.data, true.dtype).unspecified_where((others != true.data).any(axis=0))
    finite = np.isfinite(true.data) & np.isfinite(others).all(axis=0)
    movement = np.abs(others - true.data).max(initial=0, where=finite)
    size = _size(true) if _size(true) > _VANISHING * largest else largest
    dtype = torch.float32 if true.dtype == torch.float64 else true.dtype
    bound = _MARGIN * (movement + error * size)
    expected = within(true.data, dtype, bound, "the CPU in float64, and what noise does to it")
    return expected if finite.all() else expected.unspecified_where(~finite)
