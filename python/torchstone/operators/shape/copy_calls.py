"""Calls of `copy_`, `copy`, `_to_copy` and `alias`, for which there is no OpInfo."""

import itertools
from collections.abc import Iterable, Iterator

import torch

from torchstone.operators import DENSE, DEVICE, MISALIGNED, STRIDED, TRANSPOSED, Calls, Draw, dtypes, layouts
from torchstone.operators.shape.movement_family import COMPOSITE, each_shape, in_each_layout
from torchstone.operators.shape.templates import Args, Stock, T

_SHAPE = (2, 3, 4, 5)
_SOME = (DENSE, MISALIGNED, TRANSPOSED, STRIDED, layouts.NEG, layouts.CONJ)
#: Whether the destination, and the source, are on the host.
_ROUTES = ((False, False), (False, True), (True, False))


def _filled(dtype: torch.dtype, sketches: Iterable[Args]) -> Calls:
    return Stock(dtype, Draw(f"copies/{dtypes.name_of(dtype)}")).calls(sketches)


def _sources() -> Iterator[Args]:
    for shape in ((), (5,), (3, 1, 1)):
        yield Args(T(*_SHAPE), T(*shape))
    yield Args(T(), T())
    yield Args(T(0, 3), T(0, 3))
    for layout in _SOME:
        yield Args(T(*_SHAPE, layout=layout), T(*_SHAPE, dtype=torch.int16, layout=STRIDED))


def _routed(to_host: bool, from_host: bool) -> Iterator[Args]:
    targets = _SOME if to_host or from_host else (DENSE, *layouts.WRITABLE)
    for target, source in itertools.product(targets, (*targets, layouts.BROADCAST)):
        yield Args(T(*_SHAPE, layout=target, host=to_host), T(*_SHAPE, layout=source, host=from_host))
    for target, shape in itertools.product((MISALIGNED, STRIDED), (_SHAPE, (4, 1), ())):
        source = T(*shape, dtype=torch.int32, layout=MISALIGNED, host=from_host)
        yield Args(T(*_SHAPE, layout=target, host=to_host), source)
    for length in COMPOSITE:
        yield Args(T(length, layout=MISALIGNED, host=to_host), T(length, layout=DENSE, host=from_host))


def into_views(dtype: torch.dtype) -> Calls:
    """A destination and a source, each on either side and in every layout."""
    others = [
        Args(T(67, 131), T(67, 131, layout=TRANSPOSED)),
        Args(T(*_SHAPE, layout=MISALIGNED), T(*_SHAPE, host=True), non_blocking=True),
    ]
    return _filled(dtype, itertools.chain(_sources(), others, *itertools.starmap(_routed, _ROUTES)))


def with_sources(dtype: torch.dtype) -> Calls:
    return _filled(dtype, _sources())


def with_options(dtype: torch.dtype) -> Calls:
    others = [
        Args(T(*_SHAPE), dtype=torch.float32, memory_format=torch.channels_last),
        Args(T(*_SHAPE, host=True), device=DEVICE),
        Args(T(*_SHAPE), device=torch.device("cpu")),
    ]
    return itertools.chain(alone(dtype), _filled(dtype, others))


def alone(dtype: torch.dtype) -> Calls:
    return _filled(dtype, [*each_shape(), *in_each_layout(_SHAPE)])
