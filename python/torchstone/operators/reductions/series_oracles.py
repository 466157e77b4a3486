"""Finite differences and the trapezoidal rule. PyTorch composes them of elementwise kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, Step, dtypes, exact, oracle, result_type
from torchstone.operators.reductions.lines import Dim, cast, lines
from torchstone.operators.reductions.sum_oracles import running_sums

_EACH_STEP = ", rounded at each step"


def _lines(x: Array, dim: int) -> Step:
    return Step.of(lines(x.data, dim), x.dtype)


def _restored(result: Step, dim: int, source: str) -> Expected:
    return result.moved(partial(np.moveaxis, source=-1, destination=dim)).expected(source + _EACH_STEP)


def _steps(x: Step) -> Step:
    return x[..., 1:] - x[..., :-1]


@oracle("diff")
def diff(
    x: Array, n: int = 1, dim: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Expected:
    """With n = 0 the operand is copied, and nothing is joined to it."""
    parts = [part for part in (prepend, x, append) if part is not None] if n else [x]
    dtype = result_type(*parts)
    if n and not any(part.shape[dim] for part in parts):  # PyTorch returns the operand itself
        return exact(x.data, dtype).maybe_viewing()
    whole = np.concatenate([cast(part, dtype).data for part in parts], dim)
    if not dtypes.is_inexact(dtype):
        return exact(np.diff(whole, n, dim), dtype)
    result = Step.of(lines(whole, dim), dtype)
    for _ in range(n):
        result = _steps(result)
    return _restored(result, dim, "a difference")


def _even_slopes(y: Step, step: Any, edge_order: int) -> Step:
    inner = (y[..., 2:] - y[..., :-2]) / step / 2
    if edge_order == 1:
        return Step.joined([_steps(y[..., :2]) / step, inner, _steps(y[..., -2:]) / step])
    first = y[..., :1] * -1.5 + y[..., 1:2] * 2.0 - y[..., 2:3] * 0.5
    last = y[..., -3:-2] * 0.5 - y[..., -2:-1] * 2.0 + y[..., -1:] * 1.5
    return Step.joined([first / step, inner, last / step])


def _uneven_slopes(y: Step, coordinates: Step, edge_order: int) -> Step:
    """The slopes of the parabola through each three neighbours."""
    steps = _steps(coordinates)

    def parabola(points: Step, gaps: Step, at: int) -> Step:
        left, right = gaps[:-1], gaps[1:]
        span = left + right
        numerators = (
            ((left * 2.0 + right) * -1, span, left * -1),
            (right * -1, right - left, left),
            (right, span * -1, right * 2.0 + left),
        )[at]
        denominators = left * span, left * right, right * span
        a, b, c = (top / bottom for top, bottom in zip(numerators, denominators, strict=True))
        return a * points[..., :-2] + b * points[..., 1:-1] + c * points[..., 2:]

    if edge_order == 1:
        first, last = _steps(y[..., :2]) / steps[:1], _steps(y[..., -2:]) / steps[-1:]
    else:
        first, last = parabola(y[..., :3], steps[:2], 0), parabola(y[..., -3:], steps[-2:], 2)
    return Step.joined([first, parabola(y, steps, 1), last])


@oracle("gradient")
def gradient(x: Array, *, spacing: Any = None, dim: Dim = None, edge_order: int = 1) -> tuple[Expected, ...]:
    dims = range(x.ndim) if dim is None else (dim,) if isinstance(dim, int) else dim
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    results = []
    for axis, step in zip(dims, spacings, strict=True):
        if isinstance(step, Array):
            slopes = _uneven_slopes(_lines(x, axis), Step.of(step.data, step.dtype), edge_order)
        else:
            slopes = _even_slopes(_lines(x, axis), step, edge_order)
        results.append(_restored(slopes, axis, "a difference quotient"))
    return tuple(results)


def _doubled_areas(y: Array, x: Array, dim: int) -> Step:
    """Integers are added and multiplied in their own dtype, where they wrap."""
    heights = _lines(y, dim)
    places = x.data if x.ndim == 1 else lines(x.data.reshape((1,) * (y.ndim - x.ndim) + x.shape), dim)
    return (heights[..., :-1] + heights[..., 1:]) * _steps(Step.of(places, x.dtype))


@oracle("trapezoid", "trapz")
def trapezoid(y: Array, x: Array | None = None, *, dx: float = 1, dim: int = -1) -> Expected:
    """With `dx`, either the areas are summed, or all heights are and half of the ends is taken off."""
    heights, source = _lines(y, dim), "a sum of trapezoids" + _EACH_STEP
    if not y.shape[dim]:
        return exact(np.zeros(heights.value.shape[:-1]), y.dtype, signed_zeros=False)
    if x is not None:
        return (_doubled_areas(y, x, dim).sum(-1) / 2.0).expected(source)
    by_heights = (heights.sum(-1) - (heights[..., 0] + heights[..., -1]) * 0.5) * float(dx)
    by_areas = ((heights[..., :-1] + heights[..., 1:]) * (dx / 2)).sum(-1)
    return by_heights.expected(source).or_else(by_areas.expected(source))


@oracle("cumulative_trapezoid")
def cumulative_trapezoid(y: Array, x: Array | None = None, *, dx: float = 1, dim: int = -1) -> Expected:
    heights = _lines(y, dim)
    areas = _doubled_areas(y, x, dim) if x is not None else (heights[..., :-1] + heights[..., 1:]) * (dx / 2)
    if dtypes.is_inexact(areas.dtype):
        values, error = running_sums(areas.value, areas.dtype, areas.error)
        lost = np.logical_or.accumulate(np.broadcast_to(areas.unknown, values.shape), -1)
        sums = Step.stored(values, np.where(lost, np.inf, error), areas.dtype)
    else:
        sums = Step.of(np.cumsum(areas.value, -1, np.int64), torch.int64)
    return _restored(sums if x is None else sums / 2.0, dim, "a scan of trapezoids")
