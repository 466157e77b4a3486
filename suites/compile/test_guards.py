"""A compiled function follows its arguments: nothing of one call is left in the next."""

import numpy as np
import torch

from torchstone.judge import Capability, Draw, array, exact, layouts
from torchstone.support.compile.compiled import CompileCase, each_compiler


def uses_its_size(x, w):
    y = x * w + x.shape[0]
    return y.sum(1), torch.cat([y, x])[1:], y.t().reshape(-1)[::3] * 2


def follows_shapes(case, draw, dynamic, shapes):
    compiled = case.compile(uses_its_size, dynamic)
    for shape in shapes:
        x, w = draw.integers(shape, case.dtype), draw.integers(shape[1], case.dtype)
        y = x.data * w.data + shape[0]
        values = y.sum(1), np.vstack([y, x.data])[1:], y.T.ravel()[::3] * 2
        yield from compiled.check_call(f"at {shape}", (x, w), *map(case.equal_to, values))


def symbolic_shapes(case, draw):
    yield from follows_shapes(case, draw, True, [(5, 37), (3, 8), (67, 5), (16, 17), (9, 1031), (5, 37)])


def specialized_shapes(case, draw):
    """PyTorch compiles for the first shape, then for any, and again for a size of 1."""
    yield from follows_shapes(case, draw, None, [(6, 32), (6, 33), (6, 7), (6, 32), (1, 19)])


@each_compiler(needs=[Capability.VIEWS, Capability.DYNAMIC_SHAPES])
def test_dynamic_shapes(subject, dtype, expect):
    """One compiled function is right for each shape that it is called with."""
    case, draw = CompileCase(expect, subject, dtype), Draw("compile/shapes")
    case.subcase("symbolic", symbolic_shapes, draw)
    case.subcase("specialized", specialized_shapes, draw)


def float_arguments(case, draw):
    x, compiled = draw.integers(67, case.dtype), case.compile(lambda x, a: x * a + 1)
    for a in (0.5, 0.5 + 2**-20, -3.0, 0.0, 0.5):
        yield from compiled.check_call(f"with {a}", (x, a), case.equal_to(x.data * a + 1))


def float_constants(case, draw):
    """PyTorch compiles again for each slope, so the graphs differ in just one constant."""
    x, compiled = draw.integers(67, case.dtype), case.compile(torch.nn.functional.leaky_relu)
    for a in (0.5, 0.25, 0.25 + 2**-22, 0.5):
        yield from compiled.check_call(f"with {a}", (x, a), case.equal_to(np.maximum(x.data, a * x.data)))


def integer_arguments(case, draw):
    x, compiled = draw.integers(67, torch.int64), case.compile(lambda x, n: x * n + n // 2)
    for n in (3, 2**24 + 1, -7, 2**40 + 1, 3):
        yield from compiled.check_call(f"with {n}", (x, n), exact(x.data * n + n // 2, torch.int64))


def host_tensor_arguments(case, draw):
    x, compiled = draw.integers(67, case.dtype), case.compile(lambda x, a: x * a + a)
    for a in (0.5, 0.25, -3.0):
        scalar = array(a, case.dtype).on_host()
        yield from compiled.check_call(f"with {a}", (x, scalar), case.equal_to(x.data * a + a))


@each_compiler()
def test_changing_scalars(subject, dtype, expect):
    """Each call uses its own scalar, however near that is to an earlier one."""
    case, draw = CompileCase(expect, subject, dtype), Draw("compile/scalars")
    case.subcase("floats", float_arguments, draw)
    case.subcase("constants", float_constants, draw)
    case.subcase("integers", integer_arguments, draw, using=[torch.int64])
    case.subcase("in-a-tensor-on-the-host", host_tensor_arguments, draw)


def follows_strides(case):
    """No guard tells the first three apart: they differ only in where they begin."""
    draw, compiled = Draw("compile/strides"), case.compile(lambda x: (x[1:] * 2 - x[:-1], x.sum(0)))
    for name in ("DENSE", "OFFSET", "MISALIGNED", "TRANSPOSED", "SLICED", "BROADCAST"):
        layout, x = getattr(layouts, name), draw.integers((19, 37), case.dtype).data
        if layout.overlaps:
            x = x[[0] * 19]
        expected = case.equal_to(x[1:] * 2 - x[:-1]), case.equal_to(x.sum(0))
        yield from compiled.check_call(layout.name, (array(x, case.dtype).laid_out(layout),), *expected)


@each_compiler(needs=[Capability.VIEWS])
def test_changing_strides(subject, dtype, expect):
    """One compiled function is right for each offset and stride of an operand of one shape."""
    CompileCase(expect, subject, dtype).subcase("same-shape", follows_strides)
