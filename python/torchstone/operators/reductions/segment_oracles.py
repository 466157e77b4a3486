"""Reductions of consecutive segments of a dimension."""

import numpy as np

from torchstone.operators import Array, Expected, bounds, dtypes, exact, gamma, oracle, quantum
from torchstone.operators.reductions.sum_oracles import product, stepwise_error

_NEUTRAL = {"sum": 0.0, "mean": 0.0, "prod": 1.0, "max": -np.inf, "min": np.inf}


@oracle("_segment_reduce")
def segment_reduce(
    data: Array,
    reduce: str,
    *,
    lengths: Array | None = None,
    offsets: Array | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Expected:
    """`initial` joins every segment, but a mean does not count it. Each partial result may round."""
    if offsets is not None:
        starts, counts = offsets.data[..., :-1], np.diff(offsets.data)
    else:
        assert lengths is not None
        starts, counts = np.cumsum(lengths.data, -1) - lengths.data, lengths.data
    dtype, axis, neutral = data.dtype, axis % data.ndim, _NEUTRAL[reduce]
    inner = (1,) * (data.ndim - axis - 1)
    starts, counts = (x.reshape(*x.shape, *inner) for x in (starts, counts))
    steps = np.arange(counts.max(initial=0))
    inside = steps < counts[..., None]
    places = np.where(inside, starts[..., None] + steps, 0)
    rows = np.where(inside, np.take_along_axis(data.data[..., None], places, axis), neutral)
    seed = np.full((*rows.shape[:-1], 1), dtypes.convert(neutral if initial is None else initial, dtype))
    rows = np.concatenate([seed, rows], -1)
    if reduce == "prod":
        return product(rows, dtype)
    if reduce in ("max", "min"):
        return exact(getattr(rows, reduce)(-1), dtype, signed_zeros=False)
    value, magnitude = rows.sum(-1), np.abs(rows).sum(-1)
    error = stepwise_error(magnitude, np.count_nonzero(rows, axis=-1), dtype)
    whole = magnitude <= quantum(rows) * 2.0 ** dtypes.format_of(dtype).digits
    error = np.where(whole | ~np.isfinite(rows).all(-1), 0, error)
    if reduce == "mean":
        divisor = counts if initial is None else np.maximum(counts, 1)
        value = value / divisor
        division = bounds.function_roundings("div", dtype, stored=True)
        size = np.nan_to_num(np.abs(value), posinf=0)
        error = error / divisor + size * (bounds.store_error(dtype) + gamma(division, dtype))
    return bounds.bounded(value, error, dtype, "a sum in any order")
