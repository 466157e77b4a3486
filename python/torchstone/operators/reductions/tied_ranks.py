"""Central differences find the middle of a tie smooth, but any of its elements may get the gradient."""

from collections.abc import Sequence

import numpy as np

from torchstone.operators import Array, Call, Data, reference
from torchstone.operators.reductions.lines import lines


def error_among_equals(x: Array, dim: int | None, rows: Data, chosen: Data, incoming: Data) -> Data:
    """`rows` are the lines of `x`. `chosen` has a value for each, after any further dimensions."""
    equal = rows == chosen[..., None]
    error = equal * (np.abs(incoming).reshape(chosen.shape) * (equal.sum(-1) > 1))[..., None]
    places = np.broadcast_to(lines(np.arange(x.size).reshape(x.shape), dim), error.shape)
    return np.bincount(places.ravel(), error.ravel(), x.size).reshape(x.shape)


def tied_rank(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """Of `kthvalue` and the medians. That of a whole tensor has no index: its equals share the gradient."""
    x, place, mask = call.args[0], 2 if call.op.name == "kthvalue" else 1, call.kwargs.get("mask")
    default = None if call.op.name in ("median", "nanmedian") else -1
    dim = call.args[place] if len(call.args) > place else call.kwargs.get("dim", default)
    if dim is None or not x.size:
        return {}
    rows = lines(x.data if mask is None else np.where(mask.data, x.data, np.nan), dim)
    chosen = np.reshape(reference(call).outputs[0].values, rows.shape[:-1])
    return {x: error_among_equals(x, dim, rows, chosen, incoming[0])}
