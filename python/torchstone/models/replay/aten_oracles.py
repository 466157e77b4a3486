"""Oracles for the overloads whose arguments are not those of an operator of the catalogue.

Each takes the overload's own arguments, and hands them to that operator's oracle.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected
from torchstone.core.arrays import Array, array
from torchstone.operators.families import catalogue
from torchstone.operators.references import oracle_of
from torchstone.operators.shape import copy_oracles
from torchstone.operators.shape.cast_oracles import spread, values_in

ADAPTED: dict[str, Callable[..., Any]] = {}


def _adapts(*packets: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        ADAPTED.update(dict.fromkeys(packets, function))
        return function

    return register


def _ask(name: str, *args: Any, **kwargs: Any) -> Any:
    function = oracle_of(catalogue()[name])
    assert function is not None
    return function(*args, **kwargs)


_adapts("alias", "detach", "lift_fresh")(copy_oracles.alias)
_adapts("_to_copy")(copy_oracles.to_copy)


@_adapts("copy")
def copy(x: Array, source: Array) -> Expected:
    return replace(spread(values_in(source, x.dtype), x.shape), host=x.host)


@_adapts("view", "_unsafe_view")
def view(x: Array, size: Any) -> Any:
    """The operand's strides allow it, or it would not have been recorded."""
    return _ask("view", x, size) if isinstance(size, torch.dtype) else _ask("reshape", x, size).viewing(x)


@_adapts("_softmax", "_log_softmax")
def softmax(x: Array, dim: int, half_to_float: bool, *, operator: str) -> Any:
    return _ask(operator, x, dim, dtype=torch.float32 if half_to_float else None)


@_adapts("where")
def where(condition: Array, x: Any, other: Any) -> Any:
    return _ask("where", x, condition, other)


@_adapts("embedding")
def embedding(weight: Array, indices: Array, *of_backward: Any) -> Any:
    return _ask("nn.functional.embedding", weight, indices)


@_adapts("gather")
def gather(x: Array, dim: int, index: Array, sparse_grad: bool = False) -> Any:
    return _ask("gather", x, dim, index)


@_adapts("index_put", "_index_put_impl")
def index_put(
    x: Array, indices: Sequence[Array | None], values: Array, accumulate: bool = False, unsafe: bool = False
) -> Any:
    return _ask("aten._index_put_impl", x, indices, values, accumulate, unsafe)


@_adapts("slice_backward")
def slice_backward(grad: Array, sizes: Sequence[int], *cut: int) -> Any:
    return _ask("slice_scatter", array(np.zeros(sizes), grad.dtype), grad, *cut)


@_adapts("select_backward")
def select_backward(grad: Array, sizes: Sequence[int], dim: int, index: int) -> Any:
    return _ask("select_scatter", array(np.zeros(sizes), grad.dtype), grad, dim, index)


@_adapts("max", "min")
def extreme(x: Array, *others: Any, operator: str) -> Any:
    name = operator.partition(".")[0]
    if not others:
        return _ask(f"{name}.reduction_no_dim", x)
    return _ask(f"{name}.{'binary' if isinstance(others[0], Array) else 'reduction_with_dim'}", x, *others)


@_adapts("var", "std", "var_mean", "std_mean")
def moment(x: Array, dim: Any = None, *, correction: Any = None, keepdim: bool = False, operator: str) -> Any:
    return _ask(operator, x, dim, correction=1 if correction is None else correction, keepdim=keepdim)


@_adapts("empty_strided", "new_empty_strided")
def empty_strided(*args: Any, operator: str, **options: Any) -> Any:
    """In one period, the strides mean nothing."""
    return replace(_ask(operator, *args, **options), strides=None)


@_adapts("binary_cross_entropy_with_logits")
def with_logits(
    x: Array, target: Array, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Any:
    name = "nn.functional.binary_cross_entropy_with_logits"
    return _ask(
        name, x, target, weight=weight, reduction=("none", "mean", "sum")[reduction], pos_weight=pos_weight
    )


@_adapts("repeat_interleave")
def repeat_interleave(repeats: Array) -> Any:
    return _ask("repeat_interleave", array(np.arange(repeats.size), repeats.dtype), repeats)


@_adapts("rand")
def rand(size: Sequence[int], *, dtype: torch.dtype = torch.float32, device: Any = None) -> Any:
    return _ask("rand_like", array(np.zeros(size), dtype))


@_adapts("bernoulli")
def bernoulli(x: Array, p: Any = None) -> Any:
    return _ask("bernoulli", x) if p is None else _ask("bernoulli", x, p)
