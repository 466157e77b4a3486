"""What the oracles of losses share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Expected, Oracle, Step, dtypes, oracle, result_type, to_float

SOURCE = "the formula, rounded after each step"


def functional(name: str) -> Callable[[Oracle], Oracle]:
    return oracle(f"nn.functional.{name}")


def step_of(x: Array, dtype: torch.dtype | None = None) -> Step:
    dtype = dtype or to_float(x.dtype)
    return Step.of(x.data if x.dtype == dtype else dtypes.convert(x.data, dtype), dtype)


def steps(*operands: Array) -> list[Step]:
    """The operands in their common inexact dtype."""
    dtype = to_float(result_type(*operands))
    return [step_of(x, dtype) for x in operands]


def combined(function: Any, x: Array, y: Array) -> Step:
    """A difference or a product, which wraps if both operands are integers."""
    dtype = result_type(x, y)
    if dtypes.is_inexact(dtype):
        return function(*steps(x, y))
    return step_of(Array(dtypes.convert(function(x.data, y.data), dtype), dtype))


def weighted(loss: Step, weight: Array | None) -> Step:
    return loss if weight is None else loss * step_of(weight, loss.dtype)


def reduced(loss: Step, reduction: str) -> Expected:
    return {"none": lambda: loss, "mean": loss.mean, "sum": loss.sum}[reduction]().expected(SOURCE)


def margin_plus(margin: float, x: Step, y: Step) -> Step:
    """max(0, margin + x − y), whichever two terms are added first."""
    total = x - y + margin
    first = dtypes.format_of(x.dtype).eps / 2 * (abs(margin) + np.maximum(np.abs(x.value), np.abs(y.value)))
    rounds = any(np.any(step.error) for step in (total, x + margin, margin - y))
    return total.plus_error(first * rounds).at_least(0)
