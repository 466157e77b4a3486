"""A compiled function follows its arguments: nothing of one call is left in the next."""

import numpy as np
import torch

from torchstone.judge import Capability, Draw, array, exact, layouts
from torchstone.support.compile.compiled import compiling, each_compiler


def same(values, dtype):
    return exact(values, dtype, signed_zeros=False)


@each_compiler(needs=[Capability.VIEWS])
def test_dynamic_shapes(subject, dtype, expect):
    draw = Draw("compile/shapes")

    def function(x, w):
        y = x * w + x.shape[0]
        return y.sum(1), torch.cat([y, x])[1:], y.t().reshape(-1)[::3] * 2

    def check(program, shapes):
        for shape in shapes:
            x, w = draw.integers(shape, dtype), draw.integers(shape[1], dtype)
            y = x.data * w.data + shape[0]
            values = y.sum(1), np.vstack([y, x.data])[1:], y.T.ravel()[::3] * 2
            yield from program.gives(f"at {shape}", (x, w), *(same(each, dtype) for each in values))

    @compiling(expect, subject)
    def symbolic(compile):
        yield from check(
            compile(function, dynamic=True), [(5, 37), (3, 8), (67, 5), (16, 17), (9, 1031), (5, 37)]
        )

    @compiling(expect, subject)
    def specialized(compile):
        """PyTorch compiles for the first shape, then for any, and again for a size of 1."""
        yield from check(compile(function), [(6, 32), (6, 33), (6, 7), (6, 32), (1, 19)])


@each_compiler()
def test_changing_scalars(subject, dtype, expect):
    draw = Draw("compile/scalars")

    @compiling(expect, subject)
    def floats(compile):
        x, program = draw.integers(67, dtype), compile(lambda x, a: x * a + 1)
        for a in (0.5, 0.5 + 2**-20, -3.0, 0.0, 0.5):
            yield from program.gives(f"with {a}", (x, a), same(x.data * a + 1, dtype))

    @compiling(expect, subject)
    def constants(compile):
        """PyTorch compiles again for each slope, so the graphs differ in just one constant."""
        x, program = draw.integers(67, dtype), compile(torch.nn.functional.leaky_relu)
        for a in (0.5, 0.25, 0.25 + 2**-22, 0.5):
            yield from program.gives(f"with {a}", (x, a), same(np.maximum(x.data, a * x.data), dtype))

    @compiling(expect, subject, using=[torch.int64])
    def integers(compile):
        x = draw.integers(67, torch.int64)
        program = compile(lambda x, n: x * n + n // 2)
        for n in (3, 2**24 + 1, -7, 2**40 + 1, 3):
            yield from program.gives(f"with {n}", (x, n), exact(x.data * n + n // 2, torch.int64))

    @compiling(expect, subject)
    def in_a_tensor_on_the_host(compile):
        x, program = draw.integers(67, dtype), compile(lambda x, a: x * a + a)
        for a in (0.5, 0.25, -3.0):
            yield from program.gives(f"with {a}", (x, array(a, dtype).on_host()), same(x.data * a + a, dtype))


@each_compiler(needs=[Capability.VIEWS])
def test_changing_strides(subject, dtype, expect):
    @compiling(expect, subject)
    def same_shape(compile):
        """No guard tells the first three apart: they differ only in where they begin."""
        draw, program = Draw("compile/strides"), compile(lambda x: (x[1:] * 2 - x[:-1], x.sum(0)))
        for name in ("DENSE", "OFFSET", "MISALIGNED", "TRANSPOSED", "SLICED", "BROADCAST"):
            layout, x = getattr(layouts, name), draw.integers((19, 37), dtype).data
            x = x[[0] * 19] if layout.overlaps else x
            expected = same(x[1:] * 2 - x[:-1], dtype), same(x.sum(0), dtype)
            yield from program.gives(layout.name, (array(x, dtype).laid_out(layout),), *expected)
