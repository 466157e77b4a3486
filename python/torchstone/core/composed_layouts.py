"""Any order of dimensions, times a slice of one, times strides of 0, times an offset.

A name has such parts, joined by dots: `channels-last.half1.offset3` is the first half of the channels of a
channels-last tensor, three elements into its storage.
"""

import re
from functools import lru_cache, partial

from torchstone.core import layouts
from torchstone.core.layouts import Layout, Shape

_NAME = re.compile(
    r"(?:\.(?P<order>transposed|channels-last|order\d+))?(?:\.(?P<gap>pad|half|step)(?P<dim>\d))?"
    r"(?:\.repeat(?P<repeat>\d+))?(?:\.offset(?P<offset>[1-9]\d{0,2}))?(?:\.(?P<lazy>conj|neg))?",
    re.ASCII,
)
#: Dimensions have one digit.
MOST_RANK = 10
_NAMED = {x.name: x for x in (layouts.PLAIN, layouts.DENSE, layouts.TRANSPOSED, layouts.CHANNELS_LAST)}
#: The size in the storage of a dimension that is sliced. Rows stay aligned in a half, as in a model's caches.
_STORED = {"pad": lambda size: size + 3, "half": lambda size: 2 * size, "step": lambda size: 2 * size}


def order_of(name: str | None, rank: int) -> Shape:
    """The dimensions from the outermost to the innermost."""
    if name == "transposed":
        return (*range(rank - 2), rank - 1, rank - 2)
    if name == "channels-last":
        return (0, *range(2, rank), 1)
    return tuple(map(int, name.removeprefix("order"))) if name else tuple(range(rank))


def _strides(order: Shape, gap: str | None, sliced: int, repeated: Shape, shape: Shape) -> Shape:
    stored = [1 if dim in repeated else size for dim, size in enumerate(shape)]
    if gap:
        stored[sliced] = _STORED[gap](stored[sliced])
    strides = list(layouts.dense_strides(tuple(stored), order))
    if gap == "step":
        strides[sliced] *= 2
    return tuple(0 if dim in repeated else stride for dim, stride in enumerate(strides))


@lru_cache(maxsize=4096)
def composed(name: str, rank: int) -> Layout | None:
    """None unless `name` is that of a layout of this rank."""
    if name in _NAMED:
        return _NAMED[name] if rank in _NAMED[name].ranks else None
    if not (parts := _NAME.fullmatch(f".{name}")):
        return None
    order, sliced = order_of(parts["order"], rank), int(parts["dim"] or 0)
    repeated = tuple(map(int, parts["repeat"] or ""))
    if (
        sorted(order) != list(range(rank))
        or (parts["gap"] and sliced >= rank)
        or max(repeated, default=-1) >= rank
    ):
        return None
    is_dense = not (parts["order"] or parts["gap"] or repeated)
    strides = layouts.dense_strides if is_dense else partial(_strides, order, parts["gap"], sliced, repeated)
    ranks = range(65) if is_dense else range(rank, rank + 1)
    lazy = layouts.CONJ.lazy if parts["lazy"] == "conj" else layouts.NEG.lazy if parts["lazy"] else None
    return Layout(name, strides, int(parts["offset"] or 0), lazy, bool(repeated), ranks)


def with_repeats(name: str, dims: Shape) -> str:
    """The same layout, with a stride of 0 along these dimensions."""
    if not dims:
        return name
    parts = [] if name in ("plain", "dense") else name.split(".")
    place = sum(not part.startswith(("offset", "conj", "neg")) for part in parts)
    return ".".join([*parts[:place], f"repeat{''.join(map(str, dims))}", *parts[place:]])


def in_words(name: str) -> list[str] | None:
    """What an operand in this layout is, or has."""
    if not (parts := _NAME.fullmatch(f".{name}")):
        return None
    order, gap = parts["order"] or "", "has gaps along" if parts["gap"] == "step" else "is a slice of"
    words = {
        "order": f"is in the order {', '.join(order[5:])}" if order.startswith("order") else f"is {order}",
        "gap": f"{gap} dimension {parts['dim']}",
        "repeat": f"has a stride of 0 along dimension {' and '.join(parts['repeat'] or '')}",
        "offset": f"has an offset of {parts['offset']}",
        "lazy": "is lazily conjugated" if parts["lazy"] == "conj" else "is lazily negated",
    }
    return [text for part, text in words.items() if parts[part]]
