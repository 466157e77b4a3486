"""Ways to bring one of OpInfo's samples to where a mechanism acts.

Each yields sequences of calls; what the last call gives is looked at. None uses the suites' own calls, so
that a fault can exist which the suites never reach.
"""

import numpy as np
import torch

from faults.observation import NAN_INCOMING
from torchstone.catalogue.calls import Form
from torchstone.catalogue.variants import uniformly
from torchstone.core import dtypes, layouts
from torchstone.core.arrays import Array, leaves


def as_given(call):
    yield [call]


def offset(call):
    return ([variant] for variant in uniformly(call, layouts.OFFSET))


def strided(call):
    return ([variant] for variant in uniformly(call, layouts.STRIDED))


def into_views(call):
    targets = [x for x in leaves(call.args[:1]) if isinstance(x, Array) and x.layout is layouts.PLAIN]
    if "inplace" in call.op.forms and targets:
        chosen = dict.fromkeys(targets, layouts.STRIDED)
        yield [call.variant("inplace", function=call.op.forms["inplace"], form=Form.INPLACE, layouts=chosen)]
    if "out" in call.op.forms and call.takes_out:
        yield [call.variant("out", form=Form.OUT, out_layout=layouts.STRIDED)]


def _each_operand(call, name, suits, change):
    for position, operand in enumerate(call.operands[:3]):
        if operand.size and suits(operand):
            changed = operand.with_values(change(operand.data.copy()))
            yield [
                call.mapped(f"{name}{position}", lambda x, old=operand, new=changed: new if x is old else x)
            ]


def with_nan(call):
    """PyTorch calls the gradient at a NaN arbitrary, so backward meets one only in the incoming gradient."""

    def change(data):
        data.flat[data.size // 2] = np.nan
        return data

    yield from _each_operand(call, "nan", lambda x: dtypes.is_inexact(x.dtype), change)
    yield [call.variant(NAN_INCOMING)]


def large_integers(call):
    """Only in operands of the first one's dtype, and the first of those: the others are often indices."""
    first = call.operands[:1]
    alike = [x for x in call.operands if x in first or x.shape == first[0].shape]
    is_wide = (torch.int32, torch.int64).__contains__
    return _each_operand(
        call, "large", lambda x: x in alike and is_wide(x.dtype), lambda data: data + 2**25 + 1
    )


def _tiled(call, elements=0, length=0):
    """The first operand repeated along its first or last dimension, and with it others of that length."""
    first = next(iter(call.operands), None)
    if first is None or not first.ndim or not first.size:
        return
    for dim, everywhere in ((0, False), (-1, False), (-1, True)):
        size = first.shape[dim]
        times = max(elements // first.size, length // size) + 1 | 1

        def tile(x, dim=dim, size=size, times=times, everywhere=everywhere):
            if not isinstance(x, Array) or not x.ndim or x.layout is not layouts.PLAIN:
                return x
            dims = [
                d for d in ([dim] if x is first or not everywhere else range(x.ndim)) if x.shape[d] == size
            ]
            return x.with_values(np.concatenate([x.data] * times, axis=dims[0])) if dims else x

        yield call.mapped(f"dim{dim}{'+' * everywhere}x{times}", tile)


def odd(call):
    return ([variant] for variant in (call, *_tiled(call, elements=300)))


def large(call):
    return ([variant] for count in (4200, 66000) for variant in _tiled(call, elements=count))


def long_sums(call):
    def positive(x):
        is_float = isinstance(x, Array) and x.dtype.is_floating_point
        return x.with_values(1 + np.abs(x.data) / 16) if is_float else x

    return ([variant] for variant in _tiled(call.mapped("positive", positive), length=256))


def again(call):
    if any(type(x) is float for x in leaves((call.args, call.kwargs))):
        yield [call, call.mapped("again", lambda x: x * 0.75 if type(x) is float else x)]
