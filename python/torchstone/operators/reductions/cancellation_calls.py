"""Terms whose rounding a gradient carries, although moving its operand shows little of them."""

from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Call, Data, Traits, describe, dtypes, finite_part, reference
from torchstone.operators.reductions.lines import axes_of
from torchstone.operators.reductions.moment_oracles import correction_of
from torchstone.operators.reductions.quantile_ranks import rounded_rank
from torchstone.operators.reductions.scan_gradients import lasting_extremes, reversed_scan
from torchstone.operators.reductions.tied_ranks import tied_rank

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


def rounded_mean(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The gradient of a variance is 2·g·(x − mean) / freedom, where the mean is rounded into the dtype."""
    x, keywords = call.args[0], call.kwargs
    if len(call.args) > 1 or not x.size:
        return {}
    chosen, axes = _chosen(call), axes_of(keywords.get("dim"), x.ndim)
    count = chosen.sum(axes, keepdims=True)
    freedom = count - correction_of(keywords.get("unbiased"), keywords.get("correction"))
    with np.errstate(all="ignore"):
        mean = (x.data * chosen).sum(axes, keepdims=True) / count
        slope = 2 * np.reshape(incoming[0], count.shape) / freedom
        if "std" in call.op.name:
            moment = np.square(np.abs(x.data - mean) * chosen).sum(axes, keepdims=True)
            slope = slope / (2 * np.sqrt(moment / freedom))
        return {x: finite_part(dtypes.format_of(x.dtype).eps * np.abs(slope * mean)) * chosen}


def shared_height(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The gradient of a coordinate is the difference of two rounded sums that both have its own height."""
    y, x = call.args[0], call.args[1] if len(call.args) > 1 else None
    if not isinstance(x, Array) or not y.size:
        return {}
    dim = call.kwargs.get("dim", -1) % y.ndim
    if x.shape not in (y.shape, y.shape[dim : dim + 1]):
        return {}
    error = dtypes.format_of(y.dtype).eps * np.abs(np.expand_dims(incoming[0], dim) * y.data)
    return {x: error if x.shape == y.shape else np.moveaxis(error, dim, 0).reshape(x.size, -1).sum(1)}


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
    """A variable correlates by 1 with itself and its equals. For each, terms of c / Σ|c|² cancel."""
    x = call.args[0]
    if not x.size:
        return 0.0
    rows = np.atleast_2d(x.data)
    equals = 1 if (rows != rows[0]).any() else len(rows)
    centred = np.abs(x.data - x.data.mean(-1, keepdims=True))
    with np.errstate(all="ignore"):
        return _in_own_roundings(equals * centred / np.square(centred).sum(-1, keepdims=True) / 4, x)


def stored_probabilities(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The gradient y·(g − Σ g·y) cancels if one y is near 1 or all g are equal. Each y and g·y is off."""
    x, dim = call.args[0], call.kwargs["dim"] if "dim" in call.kwargs else call.args[1]
    (result,) = reference(call).outputs
    y = finite_part(result.values)
    products, axes = incoming[0] * y, axes_of(dim, x.ndim)
    rounded = dtypes.format_of(result.dtype).eps * y * np.abs(products).sum(axes, keepdims=True)
    return {x: rounded + finite_part(np.asarray(result.bound)) * np.abs(products.sum(axes, keepdims=True))}


describe(
    Traits(gradient_error=stored_probabilities),
    *("softmax", "nn.functional.softmin", "masked.softmax", "masked.softmin"),
    "torch.ops.aten._safe_softmax.default",
)
describe(Traits(cancelling=correlation_of_equals), "corrcoef")
describe(Traits(cancelling=large_logarithm), "logsumexp", "masked.logsumexp")
describe(
    Traits(gradient_error=rounded_mean), "var", "std", "var_mean", "std_mean", "masked.var", "masked.std"
)
describe(Traits(gradient_error=rounded_rank), "quantile", "nanquantile")
describe(Traits(gradient_error=tied_rank), "kthvalue", "median", "nanmedian", "masked.median")
describe(Traits(gradient_error=reversed_scan), "cumsum", "masked.cumsum")
describe(Traits(gradient_error=lasting_extremes), "cummax", "cummin")
describe(Traits(gradient_error=shared_height), "trapezoid", "trapz")
describe(Traits(cancelling=direction_of_few), "nn.functional.normalize", "masked.normalize")
