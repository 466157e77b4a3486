"""Counts the distinct calls on one device, and keeps a long run's from growing without end.

An optimizer's scalars change at each step, and a cache grows with each token. Of such a series of calls, the
first few and the latest are kept.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import msgspec
from msgspec.structs import replace

from torchstone.models.describing import InexpressibleError
from torchstone.models.format import MOST_BYTES, MOST_CALLS, Leaf, RecordedCall, Tensor, leaves
from torchstone.models.recordings import call_problem

#: Of calls that differ only in floating-point scalars.
MOST_SCALARS = 3
#: Of calls whose sizes, strides and integers lie between the same powers of two.
MOST_SIZES = 16

#: What the head of the file may take, and what a count and each range may add to a line.
_HEAD_BYTES, _GROWTH_BYTES = 2**14, 64


def mapped(call: RecordedCall, change: Callable[[Leaf], Leaf]) -> RecordedCall:
    def argument(x: Leaf | tuple[Leaf, ...]) -> Leaf | tuple[Leaf, ...]:
        return tuple(map(change, x)) if isinstance(x, tuple) else change(x)

    args = tuple(map(argument, call.args))
    return replace(call, args=args, kwargs={name: argument(x) for name, x in call.kwargs.items()})


def _without_range(leaf: Leaf) -> Leaf:
    return replace(leaf, range=None) if isinstance(leaf, Tensor) and leaf.range else leaf


def _without_floats(leaf: Leaf) -> Leaf:
    return 0.0 if isinstance(leaf, float) else _without_range(leaf)


def _magnitudes(leaf: Leaf) -> Leaf:
    if isinstance(leaf, Tensor):
        shape, strides = (tuple(n.bit_length() for n in x) for x in (leaf.shape, leaf.strides or ()))
        return replace(leaf, shape=shape, strides=strides, offset=0, range=None)
    if type(leaf) is int:
        return leaf.bit_length() * (-1 if leaf < 0 else 1)
    return _without_floats(leaf)


def _key(call: RecordedCall, change: Callable[[Leaf], Leaf]) -> bytes:
    """As JSON, in which 1, 1.0 and true differ."""
    return msgspec.json.encode(mapped(call, change))


def _widened(call: RecordedCall, other: RecordedCall) -> RecordedCall:
    others = iter(leaves(other))

    def widen(leaf: Leaf) -> Leaf:
        new = next(others)
        if not (isinstance(leaf, Tensor) and isinstance(new, Tensor) and new.range):
            return leaf
        ends = (*new.range, *(leaf.range or ()))
        return replace(leaf, range=(min(ends), max(ends)))

    return mapped(call, widen)


@dataclass(eq=False)
class Entry:
    call: RecordedCall
    order: int
    key: bytes
    series: tuple[bytes, bytes]
    size: int
    count: int = 0


class Tally:
    def __init__(self) -> None:
        self._entries: dict[bytes, Entry] = {}
        self._by_scalars: dict[bytes, list[Entry]] = {}
        self._by_sizes: dict[bytes, list[Entry]] = {}
        self._orders = count()
        self._bytes = _HEAD_BYTES
        #: For each operator, how many distinct calls gave way to a later one of their series.
        self.thinned = Counter[str]()

    def add(self, call: RecordedCall, *, instead_of: Entry | None = None) -> Entry:
        """`instead_of` takes back one count of an earlier call, whose place in the order this one has."""
        key = _key(call, _without_range)
        if entry := self._entries.get(key):
            if call != entry.call:
                entry.call = _widened(entry.call, call)
        else:
            entry = self._admit(call, key, instead_of.order if instead_of else next(self._orders))
        entry.count += 1
        if instead_of:
            instead_of.count -= 1
        return entry

    def _admit(self, call: RecordedCall, key: bytes, order: int) -> Entry:
        if call_problem(call):
            raise InexpressibleError("an argument past the limits of the format")
        indices = sum(isinstance(x, Tensor) and x.dtype.startswith("int") for x in leaves(call))
        series = _key(call, _without_floats), _key(call, _magnitudes)
        entry = Entry(call, order, key, series, len(key) + _GROWTH_BYTES * (1 + indices))
        alike, near = self._by_scalars.get(series[0], []), self._by_sizes.get(series[1], [])
        gone = alike[-1] if len(alike) >= MOST_SCALARS else near[-1] if len(near) >= MOST_SIZES else None
        size = self._bytes + entry.size - (gone.size if gone else 0)
        if size > MOST_BYTES or (not gone and len(self._entries) >= MOST_CALLS):
            raise InexpressibleError("the recording is full")
        if gone:
            self._remove(gone)
            entry.count = gone.count
        self._entries[key], self._bytes = entry, size
        self._by_scalars.setdefault(series[0], []).append(entry)
        self._by_sizes.setdefault(series[1], []).append(entry)
        return entry

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.key]
        for table, key in zip((self._by_scalars, self._by_sizes), entry.series, strict=True):
            table[key].remove(entry)
            if not table[key]:
                del table[key]
        if entry.count:
            self.thinned[entry.call.op] += 1

    def calls(self) -> tuple[RecordedCall, ...]:
        entries = sorted(self._entries.values(), key=lambda entry: entry.order)
        return tuple(replace(entry.call, count=entry.count) for entry in entries if entry.count)
