"""What a flash kernel's backward pass loses, beyond the tolerance that all gradients share."""

import math
from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Call, Data, Shape, bounds, gamma

#: Up to 16 errors cannot exceed so many times their 2-norm. For more it is about 7 standard deviations.
_NORMS = 4


def _through(errors: Data, factors: Data) -> Data:
    """The error of a product of matrices, whether those of the left one are independent or all alike."""
    return np.asarray(_NORMS * np.sqrt(np.square(errors) @ np.square(factors)) + np.abs(errors @ factors))


def _summed_to(errors: Data, shape: Shape) -> Data:
    errors = errors.sum(axis=tuple(range(errors.ndim - len(shape))))
    if len(shape) > 2:  # a group of heads
        errors = errors.reshape(*errors.shape[:-3], shape[-3], -1, *errors.shape[-2:]).sum(axis=-3)
    return errors.sum(axis=tuple(dim for dim, size in enumerate(shape) if size == 1), keepdims=True)


def _errors(
    incoming: Data,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> dict[Array, Data]:
    keys, values, dtype = key.data, value.data, query.dtype
    if enable_gqa:
        keys, values = (x.repeat(query.shape[-3] // x.shape[-3], axis=-3) for x in (keys, values))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = query.data @ keys.swapaxes(-1, -2) * scale
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    elif attn_mask is not None:
        is_float = attn_mask.dtype.is_floating_point
        scores = scores + attn_mask.data if is_float else np.where(attn_mask.data, scores, -np.inf)
    top = np.nan_to_num(scores.max(axis=-1, keepdims=True), neginf=0)
    weights = np.exp(scores - top)
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1)

    terms, stored = incoming * (weights @ values), bounds.store_error(dtype)
    of_scores = weights * (incoming @ values.swapaxes(-1, -2) - terms.sum(axis=-1, keepdims=True))
    # The result carries the roundings of the weights, and its own.
    sizes = np.abs(terms) + np.abs(incoming) * np.sqrt(np.square(weights) @ np.square(values))
    norm = np.sqrt(np.square(sizes).sum(axis=-1, keepdims=True))
    # D and dP are summed apart, and each addition rounds a partial sum of about the terms' norm or total.
    partial_sums = math.sqrt(terms.shape[-1]) * (norm + np.abs(terms.sum(axis=-1, keepdims=True)))
    offset = _NORMS * stored * norm + gamma(1, dtype) * partial_sums
    # The backward pass need not round a score as the pass that made the logsumexp did.
    remade = gamma(4, dtype) * np.abs(top)
    errors = np.abs(of_scores) * (stored + remade)
    coherent = weights * offset
    found = [
        (query, abs(scale) * (_through(errors, keys) + np.abs(coherent @ keys))),
        (key, abs(scale) * _through((errors + coherent / _NORMS).swapaxes(-1, -2), query.data)),
        (value, _through((weights * remade).swapaxes(-1, -2), incoming)),
        *([] if attn_mask is None else [(attn_mask, errors + coherent)]),
    ]
    totals: dict[Array, Data] = {}
    for operand, error in found:
        totals[operand] = totals.get(operand, 0) + _summed_to(error, operand.shape)
    return totals


def flash_errors(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """The scores' gradient is P·(dP − D), which cancels in a row that has one large weight.

    A flash kernel takes D = Σ dO·O from the stored result, makes P anew from the rounded logsumexp, and
    rounds the scores' gradient before it multiplies by keys and queries.
    """
    if not all(x.size for x in call.operands):
        return {}
    return _errors(incoming[0], *call.args, **call.kwargs)


def layer_terms(call: Call, order: int) -> float:
    """The size of dP and D in the multi-head layer, with the key or query that multiplies their difference.

    For a query that sees one key they cancel to nothing. The projections are taken to keep sizes.
    """
    query = call.args[0]
    peaks = (float(np.abs(x.data).max(initial=0)) for x in call.args[:3])
    return math.prod(peaks) * math.sqrt(math.prod(query.shape[:-1]))
