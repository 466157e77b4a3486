"""The copies that everything else is built on, and that no OpInfo calls directly. They count as `to`."""

import torch

from torchstone.judge import Capability, operators
from torchstone.support.copies import copy_calls, copy_oracles


def is_to(op, dtype):
    return op.name == "to"


def expect_each(expect, op, calls, function, oracle):
    for call in calls:
        subcase = op.bind(call).variant(function.__name__.partition(".")[0], function=function)
        expect(subcase).matches(oracle(*call.args, **call.kwargs))


@operators(where=is_to, needs=[Capability.INPLACE])
def test_copy_into(op, dtype, expect):
    """`copy_` between layouts, dtypes, and the host and the device writes only the viewed elements."""
    expect_each(expect, op, copy_calls.into_views(dtype), torch.Tensor.copy_, copy_oracles.copy_into)


@operators(where=is_to)
def test_overloads(op, dtype, expect):
    """`aten.copy`, `aten._to_copy` and `aten.alias` give the right results.

    Compiled and exported graphs call them in the place of `copy_` and `to`.
    """
    aten = torch.ops.aten
    expect_each(expect, op, copy_calls.with_sources(dtype), aten.copy.default, copy_oracles.copy)
    expect_each(expect, op, copy_calls.with_options(dtype), aten._to_copy.default, copy_oracles.to_copy)
    expect_each(expect, op, copy_calls.alone(dtype), aten.alias.default, copy_oracles.alias)


@operators(where=is_to)
def test_from_data(op, dtype, expect):
    """`torch.tensor` and `torch.as_tensor` put numbers, lists and NumPy arrays on the device, empty ones too.

    They end in `aten.lift_fresh`, which no other call reaches.
    """
    for function in (torch.tensor, torch.as_tensor):
        expect_each(expect, op, copy_calls.from_data(dtype), function, copy_oracles.from_data)
