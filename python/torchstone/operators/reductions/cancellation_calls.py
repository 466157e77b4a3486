"""Terms whose rounding a gradient carries, although moving its operand shows little of them."""

from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Call, Data, Traits, describe, dtypes, finite_part, reference
from torchstone.operators.reductions.lines import axes_of
from torchstone.operators.reductions.moment_oracles import correction_of

#: The usual bound has room for the rounding of a smaller logarithm.
_LARGE = 8
#: The same for the projection in a longer line.
_FEW = 4


def _in_own_roundings(terms: Data, x: Array) -> Data:
    """Backward is made of separate kernels, which round into the dtype. The trait counts wider roundings."""
    ratio = dtypes.format_of(x.dtype).eps / dtypes.format_of(dtypes.compute_type(x.dtype)).eps
    return np.broadcast_to(np.where(np.isfinite(terms), terms, 0) * ratio, x.shape)


def _chosen(call: Call) -> Data:
    mask = call.kwargs.get("mask")
    return np.broadcast_to(True if mask is None else mask.data, call.args[0].shape)


def deviation_of_two(call: Call, order: int) -> Data | float:
    """Of two elements, the gradient (x − mean) / (std · freedom) is constant, but the mean is rounded."""
    x, keywords = call.args[0], call.kwargs
    if len(call.args) > 1:
        return 0.0
    chosen, axes = _chosen(call), axes_of(keywords.get("dim"), x.ndim)
    is_pair = chosen.sum(axes, keepdims=True) == 2
    if not is_pair.any():
        return 0.0
    mean = (x.data * chosen).sum(axes, keepdims=True) / 2
    moment = np.square(np.abs(x.data - mean) * chosen).sum(axes, keepdims=True)
    freedom = 2 - correction_of(keywords.get("unbiased"), keywords.get("correction"))
    with np.errstate(all="ignore"):
        return _in_own_roundings(is_pair * np.abs(mean) / np.sqrt(moment * freedom) / 8, x)


def direction_of_few(call: Call, order: int) -> Data | float:
    """The gradient of x / |x| is g / |x| less a projection, which in a short line is about as large."""
    x = call.args[0]
    if len(call.args) > 1:
        return 0.0
    sizes, axes = np.abs(x.data) * _chosen(call), axes_of(call.kwargs.get("dim", 1), x.ndim)
    count, top = np.count_nonzero(sizes, axes, keepdims=True), sizes.max(axes, keepdims=True, initial=0)
    with np.errstate(all="ignore"):
        return _in_own_roundings((count <= _FEW) / (2 * count * top), x)


def large_logarithm(call: Call, order: int) -> Data | float:
    """The gradient is exp(x − result), which takes the rounding of a large result as a relative error."""
    x, axes = call.args[0], axes_of(call.kwargs.get("dim"), call.args[0].ndim)
    if len(call.args) > 1 or not x.size:
        return 0.0
    logits = np.where(_chosen(call), x.data.real, -np.inf)
    with np.errstate(all="ignore"):
        top = logits.max(axes, keepdims=True)
        result = top + np.log(np.exp(logits - top).sum(axes, keepdims=True))
        return _in_own_roundings((np.abs(result) > _LARGE) * np.abs(result) * np.exp(logits - result) / 8, x)


def correlation_of_equals(call: Call, order: int) -> Data | float:
    """Equal variables correlate by 1 wherever they move. For each pair, terms of 2·c / Σ|c|² cancel."""
    x = call.args[0]
    rows = np.atleast_2d(x.data)
    if not x.size or (rows != rows[0]).any():
        return 0.0
    centred = np.abs(rows[0] - rows[0].mean())
    with np.errstate(all="ignore"):
        return _in_own_roundings(len(rows) * centred / np.square(centred).sum(), x)


def stored_probabilities(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The gradient y·(g − Σ g·y) cancels where one y is near 1, and both y and each g·y may be rounded."""
    x, dim = call.args[0], call.kwargs["dim"] if "dim" in call.kwargs else call.args[1]
    (result,) = reference(call).outputs
    y = finite_part(result.values)
    total = (np.abs(incoming[0]) * y).sum(axes_of(dim, x.ndim), keepdims=True)
    return {x: dtypes.format_of(result.dtype).eps * y * total}


describe(
    Traits(gradient_error=stored_probabilities),
    *("softmax", "nn.functional.softmin", "masked.softmax", "masked.softmin"),
    "torch.ops.aten._safe_softmax.default",
)
describe(Traits(cancelling=correlation_of_equals), "corrcoef")
describe(Traits(cancelling=large_logarithm), "logsumexp", "masked.logsumexp")
describe(Traits(cancelling=deviation_of_two), "std", "std_mean", "masked.std")
describe(Traits(cancelling=direction_of_few), "nn.functional.normalize", "masked.normalize")
