"""A foreach operator is its operator on each tensor in turn, so it borrows that operator's oracle."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from torchstone.operators import Array, Reference, catalogue, exact, oracle, oracle_of
from torchstone.operators.binary.operands import held
from torchstone.operators.foreach.foreach_calls import PER_TENSOR


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    """A list gives one item to each call, and any other argument goes to all."""
    single = oracle_of(catalogue()[name])
    if single is None:
        return NotImplemented

    def item(x: Any, index: int) -> Any:
        return x[index] if isinstance(x, list) else x

    count = len(next(x for x in args if isinstance(x, list)))
    return [
        single(*(item(x, index) for x in args), **{key: item(x, index) for key, x in kwargs.items()})
        for index in range(count)
    ]


def _scaled(name: str, *args: Any, value: Any = 1, scalars: Any = None) -> Any:
    """The scale is one number, a list, or a CPU tensor that holds the list."""
    scale = args[3] if len(args) > 3 else value if scalars is None else scalars
    return _for_each(name, *args[:3], value=scale.data.tolist() if isinstance(scale, Array) else scale)


for _foreach, _name in PER_TENSOR.items():
    oracle(_foreach)(partial(_scaled if _name in ("addcmul", "addcdiv") else _for_each, _name))


@oracle("_foreach_zero")
def zero(targets: Sequence[Array]) -> Reference:
    return Reference(None, updates={x: exact(np.zeros(x.shape), x.dtype) for x in targets})


@oracle("_foreach_copy")
def copy(targets: Sequence[Array], sources: Sequence[Array], non_blocking: bool = False) -> Reference:
    pairs = zip(targets, sources, strict=True)
    return Reference(None, updates={x: exact(held(source, x.dtype), x.dtype) for x, source in pairs})
