"""For a call that has no oracle: PyTorch's CPU in double precision, labelled as such."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Reference, Unverifiable, anything, exact, within
from torchstone.catalogue.calls import DEVICE, Call
from torchstone.core import dtypes
from torchstone.core.arrays import Array, leaves, map_leaves, read, tensor_of
from torchstone.core.errors import describe_exception
from torchstone.core.host import NoStockKernelsError, with_stock_kernels
from torchstone.core.vocabulary import OracleKind

#: Nothing is known of the algorithm, so it may be this many times worse than one rounding of everything.
_SLACK = 32


def _on_cpu(call: Call, *, wide: bool, jitter: int = 0) -> Any:
    rng = np.random.Generator(np.random.PCG64(jitter))

    def convert(x: Any) -> Any:
        if not isinstance(x, Array):
            return "cpu" if x is DEVICE else x
        if not (wide and dtypes.is_inexact(x.dtype)):
            return tensor_of(x.bits.copy(), x.dtype)
        scale = 1 + dtypes.format_of(x.dtype).eps * rng.uniform(-1, 1, x.shape) if jitter else 1
        return torch.tensor(np.asarray(x.data * scale))

    args, kwargs = map_leaves(convert, (call.args, call.kwargs))
    result = call.op.function(*args, **kwargs)
    return map_leaves(lambda x: read(x) if isinstance(x, torch.Tensor) else x, result)


def from_cpu(call: Call) -> Reference:
    try:
        return with_stock_kernels(_from_cpu, call)
    except NoStockKernelsError as error:
        return Reference(Unverifiable(f"no oracle, and {error}"))


def _from_cpu(call: Call) -> Reference:
    """The bound grows with how far the result moves when each operand is off by a rounding."""
    state = torch.get_rng_state()
    try:
        narrow = _on_cpu(call, wide=False)
        wide = [list(leaves(_on_cpu(call, wide=True, jitter=jitter))) for jitter in range(3)]
    except Exception as error:
        return Reference(Unverifiable(f"no oracle, and the CPU gives {describe_exception(error)}"))
    if getattr(call.op.info, "has_nondeterministic_output", False) or not torch.equal(
        state, torch.get_rng_state()
    ):
        return Reference(Unverifiable("no oracle, and the result is not determined by the arguments"))
    if any(len(results) != len(list(leaves(narrow))) for results in wide):
        return Reference(Unverifiable("no oracle, and the number of results depends on rounding"))
    widened = any(
        dtypes.is_inexact(x.dtype) and dtypes.real_of(x.dtype) != torch.float64 for x in call.operands
    )
    result = map_leaves(partial(_expected, zip(*wide, strict=True)), narrow)
    return Reference(result, OracleKind.WIDER if widened else OracleKind.CPU)


def _expected(wide: Any, narrow: Any) -> Any:
    true, *moved = next(wide)
    if not isinstance(narrow, Array):
        return narrow
    if any(other.shape != narrow.shape for other in (true, *moved)):
        return anything(narrow.shape, narrow.dtype).maybe_viewing()
    if not dtypes.is_inexact(narrow.dtype):
        unstable = np.any([other.data != true.data for other in moved], axis=0)
        return exact(true.data, narrow.dtype).unspecified_where(unstable).maybe_viewing()
    movement = np.max([np.abs(other.data - true.data) for other in moved], axis=0)
    finite = np.abs(true.data[np.isfinite(true.data)])
    typical = finite.mean() if finite.size else 0.0
    error = _SLACK * (movement + dtypes.format_of(narrow.dtype).eps * (np.abs(true.data) + typical))
    expected = within(true.data, narrow.dtype, error, "PyTorch's CPU in double precision")
    return replace(expected, aliasing="maybe").unspecified_where(
        np.isfinite(true.data) & ~np.isfinite(movement)
    )
