"""Where a quantile lies among the sorted elements, and what its gradient owes to the rounding of that."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Data, dtypes
from torchstone.operators.reductions.lines import lines
from torchstone.operators.reductions.tied_ranks import error_among_equals

ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def possible_ranks(q: Array | float, last: Data, dtype: torch.dtype) -> tuple[Data, Data, Data]:
    """The rank q·(n − 1) is computed in the operand's dtype or in double precision."""
    levels = q.data if isinstance(q, Array) else np.asarray(q, np.float64)
    held = np.multiply.outer(dtypes.convert(levels, dtype), last)
    return np.multiply.outer(levels, last), held, dtypes.convert(held, dtype)


def _errors(
    incoming: Data,
    x: Array,
    q: Array | float,
    dim: int | None = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Data:
    rows, places = (lines(data, dim) for data in (x.data, np.arange(x.size).reshape(x.shape)))
    last = np.maximum((~np.isnan(rows)).sum(-1) - 1, 0)
    ranks = np.array(possible_ranks(q, last, x.dtype))
    ordered = np.take_along_axis(places, rows.argsort(-1), -1)
    ordered = np.broadcast_to(ordered, (*ranks.shape[1:], rows.shape[-1]))
    rounding: Any = ROUNDINGS.get(interpolation)
    ends = [rounding(ranks)] if rounding else [np.floor(ranks), np.ceil(ranks)]
    moved = np.ptp(ranks, axis=0) if interpolation == "linear" else np.ptp(ends, axis=1).max(axis=0)
    terms = np.ravel(moved * np.abs(incoming).reshape(moved.shape))
    error = np.zeros(x.shape)
    for end in np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1)), np.rint(ranks[0]):
        sources = np.take_along_axis(ordered, np.asarray(end, np.int64)[..., None], -1)
        among_equals = error_among_equals(x, dim, rows, x.data.ravel()[sources[..., 0]], incoming)
        error = np.maximum(error, np.bincount(sources.ravel(), terms, x.size).reshape(x.shape) + among_equals)
    return error


def rounded_rank(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """A rank that rounds onto a whole number, or past one, sends the gradient to a neighbour.

    So may the sort, if that neighbour is equal.
    """
    return {call.args[0]: _errors(incoming[0], *call.args, **call.kwargs)}
