"""Indexed assignment, `x[key] = values`. Only this gives `index_put` whole dimensions before an index."""

from typing import Any

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Capability, Draw, Operator, Spelling, array, extra_calls
from torchstone.operators.indexing.index_data import varied
from torchstone.operators.indexing.places import subscript

_ALL = slice(None)


def _assign_in_place(x: torch.Tensor, *, key: Any, values: Any) -> torch.Tensor:
    x[key] = values
    return x


def _assign(x: torch.Tensor, *, key: Any, values: Any) -> torch.Tensor:
    return _assign_in_place(x.clone(), key=key, values=values)


_ASSIGNMENT = Spelling(_assign, _assign_in_place, (Capability.INPLACE, Capability.VIEWS))


def _assignment(label: str, x: Array, key: Any, values: Any) -> Call:
    call = Call(f"assign/{label}", x, key=key, values=values)
    call.spelling = _ASSIGNMENT
    return call


@extra_calls("arguments", "index_put")
def assignments(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """No element is named twice, so that the result has a derivative."""
    fill = varied(draw, dtype)
    x, number = fill((3, 5, 4, 7)), fill(()).data.item()
    first, second, last = (array(places, torch.int64) for places in ([[2], [0]], [4, 0, -3], [6, 1, 3]))
    rows, columns = (array(np.arange(np.prod(n)).reshape(n) % 3 != 1, torch.bool) for n in ((3, 5), (7,)))
    keys = {
        "later": (_ALL, second),
        "last": (..., last),
        "apart": (first, _ALL, _ALL, last),
        "with-slices": (slice(1, None), second, None, slice(None, None, 2)),
        "with-integer": (_ALL, -1, array([3, 1], torch.int32)),
        "host-index": (_ALL, second.on_host()),
        "list": (_ALL, [3, 1]),
        "mask": rows,
        "inner-mask": (..., columns),
        "whole-mask": array(draw.mask(x.shape).data, torch.bool),
        "basic": (-1, slice(1, 4), None, ..., slice(1, None, 3)),
    }
    for label, key in keys.items():
        yield _assignment(label, x, key, fill(x.data[subscript(key)].shape))
        yield _assignment(f"{label}/number", x, key, number)
    for label in ("later", "mask"):
        yield _assignment(f"{label}/broadcast", x, keys[label], fill((4, 1)))
        yield _assignment(f"{label}/0d", x, keys[label], fill(()))
        yield _assignment(f"{label}/host-0d", x, keys[label], fill(()).on_host())
