"""Calls of `copy_`, `copy`, `_to_copy`, `alias` and `torch.tensor`, for which there is no OpInfo."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial

import torch

from torchstone.operators import DEVICE, MISALIGNED, STRIDED, Call, Calls, Draw, dtypes, layouts, sizes
from torchstone.operators.shape.movement_family import each_shape, in_each_layout
from torchstone.operators.shape.templates import CallTemplate, OperandPool, TensorSpec, on, on_pair

_SHAPE = (2, 3, 4, 5)
_SOME = (layouts.DENSE, MISALIGNED, layouts.TRANSPOSED, STRIDED, layouts.NEG, layouts.CONJ)
#: Whether the destination, and the source, are on the host.
_ROUTES = ((False, False), (False, True), (True, False))


def _filled(dtype: torch.dtype, templates: Iterable[CallTemplate]) -> Calls:
    return OperandPool(dtype, Draw(f"copies/{dtypes.name_of(dtype)}")).calls(templates)


def _sources() -> Iterator[CallTemplate]:
    for shape in ((), (5,), (3, 1, 1)):
        yield on_pair(_SHAPE, shape)
    yield on_pair((), ())
    yield on_pair((0, 3), (0, 3))
    for layout in _SOME:
        yield on(TensorSpec(*_SHAPE, layout=layout), TensorSpec(*_SHAPE, dtype=torch.int16, layout=STRIDED))


def _routed(to_host: bool, from_host: bool) -> Iterator[CallTemplate]:
    destination, source = partial(TensorSpec, host=to_host), partial(TensorSpec, host=from_host)
    targets = _SOME if to_host or from_host else (layouts.DENSE, *layouts.WRITABLE)
    for target, layout in itertools.product(targets, (*targets, layouts.BROADCAST)):
        yield on(destination(*_SHAPE, layout=target), source(*_SHAPE, layout=layout))
    for target, shape in itertools.product((MISALIGNED, STRIDED), (_SHAPE, (4, 1), ())):
        yield on(destination(*_SHAPE, layout=target), source(*shape, dtype=torch.int32, layout=MISALIGNED))
    for length in sizes.COMPOSITE:
        yield on(destination(length, layout=MISALIGNED), source(length, layout=layouts.DENSE))


def into_views(dtype: torch.dtype) -> Calls:
    """A destination and a source, each on either side and in every layout."""
    others = [
        on((67, 131), TensorSpec(67, 131, layout=layouts.TRANSPOSED)),
        on(TensorSpec(*_SHAPE, layout=MISALIGNED), TensorSpec(*_SHAPE, host=True), non_blocking=True),
    ]
    return _filled(dtype, itertools.chain(_sources(), others, *itertools.starmap(_routed, _ROUTES)))


def with_sources(dtype: torch.dtype) -> Calls:
    return _filled(dtype, _sources())


def with_options(dtype: torch.dtype) -> Calls:
    others = [
        on(_SHAPE, dtype=torch.float32, memory_format=torch.channels_last),
        on(TensorSpec(*_SHAPE, host=True), device=DEVICE),
        on(_SHAPE, device=torch.device("cpu")),
    ]
    return itertools.chain(alone(dtype), _filled(dtype, others))


def alone(dtype: torch.dtype) -> Calls:
    return _filled(dtype, [*each_shape(), *in_each_layout(_SHAPE)])


def from_data(dtype: torch.dtype) -> Calls:
    """Data on the host, as lists, a number or a NumPy array, and the keywords that make a tensor of it."""
    pool = OperandPool(dtype, Draw(f"data/{dtypes.name_of(dtype)}"))
    for shape in ((), (1,), (0,), (3, 0), (37,), (5, 7), (2, 3, 4, 5), sizes.RANKS[8], (1025,)):
        x, name = pool.operand(TensorSpec(*shape), len(shape)), repr(TensorSpec(*shape))
        # NumPy lacks some dtypes, whose values it holds in a wider one.
        held = x.bits if x.bits.dtype.name == dtypes.name_of(dtype) else x.data
        given = {"python": x.data.tolist(), "numpy": held.copy(), "numpy-transposed": held.T.copy().T}
        if held.ndim:
            given["numpy-strided"] = held.repeat(2, -1)[..., ::2]
        for kind, data in given.items():
            yield Call(f"{name}/{kind}", data, dtype=dtype, device=DEVICE)
        if held is x.bits:
            yield Call(f"{name}/numpy-inferred", held.copy(), device=DEVICE)
