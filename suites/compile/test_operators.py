"""Every operator keeps its meaning through the backend's compiler: alone, and inside a program."""

from functools import partial

import torch

from torchstone.judge import Capability, Level, operators
from torchstone.support.compile import call_graphs
from torchstone.support.compile.programs import generator
from torchstone.support.compile.subcases import expect_compiled, expect_programs

COMPILED = [Capability.COMPILE, Capability.COMPILER]


def compiled(needs=(), **options):
    return operators(needs=[*COMPILED, *needs], timeout_factor=10, **options)


@compiled(prefer=call_graphs.MAIN_DTYPES, packed=True)
def test_call(op, dtype, expect):
    """A typical call has the oracle's results, and the strides and aliasing of the eager call."""
    expect_compiled(expect, op, dtype, call_graphs.one_call, watched=True)


@compiled(level=Level.FULL)
def test_calls(op, dtype, expect):
    """So have calls with other keywords, sizes, layouts and special values, also with dynamic shapes."""
    expect_compiled(expect, op, dtype, call_graphs.many_calls)


@compiled(
    where=lambda op, dtype: dtype in (torch.float32, torch.bfloat16) and op.has_derivatives(dtype),
    level=Level.FULL,
    needs=[Capability.BACKWARD],
)
def test_backward_calls(op, dtype, expect):
    """The compiled backward pass gives the true gradients, and the forward pass its results."""
    expect_compiled(expect, op, dtype, call_graphs.backward_calls)


@compiled(
    where=call_graphs.has_invalid_calls,
    prefer=call_graphs.MAIN_DTYPES,
    level=Level.FULL,
    needs=[Capability.ERROR_CHECKS],
)
def test_invalid_calls(op, dtype, expect):
    """Invalid shapes, dimensions, dtypes and options are refused, when compiling or when running."""
    expect_compiled(expect, op, dtype, partial(call_graphs.invalid_calls, "errors"))


@compiled(having="bounds", prefer=call_graphs.MAIN_DTYPES, level=Level.FULL, needs=[Capability.INDEX_CHECKS])
def test_invalid_indices(op, dtype, expect):
    """Indices and other values just outside their range are refused."""
    expect_compiled(expect, op, dtype, partial(call_graphs.invalid_calls, "bounds"))


@compiled(where=generator.is_in_sample, prefer=call_graphs.MAIN_DTYPES, packed=True)
def test_program(op, dtype, expect):
    """A program means what its operators mean one by one. These are around some that models call."""
    expect_programs(expect, op, dtype, 1)


@compiled(where=generator.has_programs, level=Level.FULL)
def test_programs(op, dtype, expect):
    """So do many around every operator, with fusions, constants, views, writes and gradients."""
    expect_programs(expect, op, dtype)
