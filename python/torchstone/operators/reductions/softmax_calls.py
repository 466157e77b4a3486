"""Softmax and the logarithms of sums of exponentials."""

from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    extra_calls,
    leave_out,
    with_special_values,
)
from torchstone.operators.reductions.line_contents import COSTS, LOGITS, RUNNING_LOGITS, SPREAD
from torchstone.operators.reductions.reduction_family import Keywords, ReductionSpec, scan

ReductionSpec(LOGITS, ["one", "several"]).register("logsumexp")
ReductionSpec(LOGITS).masked().register("masked.logsumexp")
_CANCELS = "its backward subtracts two such scans, which cancel more as the line grows"
_LONGEST_BACKWARD = 37
_SHORT_BACKWARD = Limitation(("backward-sizes", "backward-large"), _CANCELS)
scan(RUNNING_LOGITS, omitted=[_SHORT_BACKWARD]).register("logcumsumexp")
leave_out(Limitation("gradients", _CANCELS, part=f"lines longer than {_LONGEST_BACKWARD}"), "logcumsumexp")


def _if_short(call: Call) -> Call | None:
    x, dim = call.args[0], call.kwargs["dim"] if "dim" in call.kwargs else call.args[1]
    return None if x.ndim and x.shape[dim] > _LONGEST_BACKWARD else call


describe(Traits(differentiated=_if_short), "logcumsumexp")


@extra_calls("sizes", "logsumexp")
def _long_unequal_lines(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Long lines of like contents have like sums, which could change places unseen."""
    if dtype == torch.float32:
        rows = LOGITS.sensitive(draw, (2, 65537), dtype) + np.array([[0], [-5]])
        yield Call("unequal+2x65537+dim=1", array(rows, dtype), dim=1)
        yield Call("unequal+65537x2+dim=0", array(rows.T.copy(), dtype), dim=0)


def _working_type(dtype: torch.dtype) -> Keywords:
    """Float16 to float32 has a kernel of its own on CUDA."""
    return {"dtype": torch.float64 if dtypes.real_of(dtype).itemsize > 2 else torch.float32}


_SOFTMAX = scan(LOGITS, casts=lambda dtype: () if dtype.is_complex else dtypes.FLOATS)
_WITH_DTYPE = replace(_SOFTMAX, required=_working_type, is_composite=True)
_SOFTMIN = replace(_SOFTMAX, contents=COSTS, is_composite=True)
replace(_SOFTMAX, refused_dtypes=[torch.int64]).register("softmax", "log_softmax")
replace(_SOFTMIN, refused_dtypes=[torch.int64]).register("nn.functional.softmin")
_WITH_DTYPE.register("softmax.with_dtype", "log_softmax.with_dtype")
replace(_WITH_DTYPE, contents=COSTS).register("nn.functional.softmin.with_dtype")
_SOFTMAX.masked().register("masked.softmax", "masked.log_softmax")
_SOFTMIN.masked().register("masked.softmin")

_SAFE = "torch.ops.aten._safe_softmax.default"
_ONLY_FLOAT32 = Limitation("combinations", "their gradients would be taken", part="other values of dtype=")
_MIXED = Limitation("gradients", "PyTorch's backward formula hands a kernel mixed dtypes", part="dtype=")
scan(
    LOGITS,
    required=lambda dtype: {} if dtype.is_floating_point else {"dtype": torch.float32},
    is_composite=True,
    omitted=[_MIXED, _ONLY_FLOAT32],
).register(_SAFE)


@extra_calls("values", _SAFE)
def _safe_casts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """In this axis, because no gradient is taken of it."""
    for target in dtypes.FLOATS:
        yield Call(f"dtype={target}", draw.integers((5, 37), dtype), 1, dtype=target)


@extra_calls("typical", "softmax", "log_softmax", _SAFE)
def _causal_scores(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    if dtype.is_floating_point:
        scores = np.where(np.tri(7, 11, 2, np.bool_), draw.ordinary((3, 7, 11), dtype, -1, 1).data, -np.inf)
        yield Call("causal", array(scores, dtype, broadcastable=True), -1)


def _probabilities(grad: Array, length: int, draw: Draw) -> tuple[Array]:
    """Positive, and about 1 in sum."""
    scale = 2.0 ** -min(length.bit_length(), 12)
    return (draw.ordinary(grad.shape, grad.dtype, scale, 2 * scale),)


scan(
    SPREAD,
    more_args=_probabilities,
    required=lambda dtype: {"input_dtype": dtype},
).register("_softmax_backward_data")


@extra_calls("values", "_softmax_backward_data")
def _special_probabilities(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    grad = replace(draw.ordinary((5, 37), dtype), broadcastable=False)
    call = Call("output", grad, *_probabilities(grad, 37, draw), 1, dtype)
    return with_special_values(call, draw, ("zero", "one", "subnormal", "nan"))
