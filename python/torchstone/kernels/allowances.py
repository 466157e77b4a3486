"""What a user's kernel may do that PyTorch's own may not. docs/kernels.md gives the reasons."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from torchstone.accuracy import bounds
from torchstone.accuracy.expected import Expected, Reference
from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.core import dtypes, ids
from torchstone.core.arrays import Array, leaves, map_leaves
from torchstone.core.dtypes import Data
from torchstone.operators.gradients.double_precision import wide_values

ATTENTION = "nn.functional.scaled_dot_product_attention"
#: So many random roundings of the operands are tried, each so many times as large as a real one can be.
_SAMPLES, _MARGIN, _HALF_MARGIN = 5, 32, 6


def _rounded_again(x: Array, error: float, sample: int) -> Data:
    """Equal values round alike."""
    bits = np.ascontiguousarray(x.data.real, np.float64).view(np.uint64).reshape(x.shape)
    for round_ in range(2):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(ids.seed(sample, round_) | 1)
    return x.data * (1 + error * ((bits >> np.uint64(40)) / 2.0**23 - 1))


def _movement(call: Call, truth: Sequence[Any], moved: Mapping[Array, Data]) -> list[Any]:
    with suppress(Exception):  # the moved operands are outside the operator's domain, and say nothing
        pairs = zip(wide_values(call, moved), truth, strict=True)
        return [finite_part(np.abs(a - b)) if np.asarray(b).dtype.kind in "fc" else 0.0 for a, b in pairs]
    return [0.0] * len(truth)


def _further_errors(call: Call) -> list[Any]:
    """For each result: how far it moves if operands are scaled first, or an intermediate is stored."""
    floats = [x for x in call.operands if dtypes.is_inexact(x.dtype)]
    errors = {x: _MARGIN * bounds.roundoff(x.dtype) for x in floats}
    is_half = bool(floats) and floats[0].dtype in dtypes.HALVES
    if is_half and call.op.name == ATTENTION:
        errors[floats[0]] = _HALF_MARGIN * bounds.store_error(floats[0].dtype)
    truth = wide_values(call)
    found: list[Any] = [0.0] * len(truth)
    for sample in range(_SAMPLES):
        moved = {x: _rounded_again(x, error, sample) for x, error in errors.items()}
        found = list(map(np.maximum, found, _movement(call, truth, moved)))
    if is_half and call.op.name.endswith(("layer_norm", "rms_norm", "group_norm")):
        for x in floats[1:2]:  # the normalised value, and its product with the weight, may each be stored
            stored = _movement(call, truth, {x: x.data * (1 + 2 * bounds.store_error(floats[0].dtype))})
            least = bounds.store_underflow(floats[0].dtype) * (1 + np.abs(finite_part(x.data)).max(initial=0))
            found = [a + b + least for a, b in zip(found, stored, strict=True)]
    return found


def _is_rounded(x: Any) -> bool:
    return isinstance(x, Expected) and dtypes.is_inexact(x.dtype) and not x.is_exact


def for_a_kernel(call: Call, answer: Reference) -> Reference:
    """The oracle's answer, less what PyTorch does not ask of other people's kernels."""
    results = list(leaves(answer.result))
    further: list[Any] = []
    if not call.derived_from and not call.op.traits.random and any(map(_is_rounded, results)):
        with suppress(Exception):  # the CPU lacks the operator in double precision
            further = _further_errors(call)
    errors = iter(further if len(further) == len(results) else ())
    floats = [x for x in call.operands if dtypes.is_inexact(x.dtype)]
    has_nan = any(np.isnan(x.data).any() for x in floats)
    is_huge = any((np.abs(finite_part(x.data)) > bounds.largest(x.dtype) / 4).any() for x in floats)

    def allowed(x: Any) -> Any:
        error = next(errors, 0.0)
        if not isinstance(x, Expected):
            return x
        x = replace(x, strides=None, signed_zeros=False, aliasing="maybe" if x.aliasing else None)
        if not dtypes.is_inexact(x.dtype):
            return x
        if _is_rounded(x):
            flushed = dtypes.format_of(dtypes.compute_type(x.dtype)).tiny
            x = replace(x, bound=x.bound + flushed + (error if np.shape(error) == x.shape else 0.0))
        if not has_nan and np.isnan(x.values).any():
            x = x.unspecified_where(np.isnan(x.values))
        if is_huge and _is_rounded(x):
            return x.overflowing_where(True)
        return x.overflowing_where(np.isnan(x.values)) if has_nan else x

    return replace(answer, result=map_leaves(allowed, answer.result))
