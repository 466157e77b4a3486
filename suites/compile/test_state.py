"""A compiled function changes what the eager one changes, and has its gradients."""

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import (
    Capability,
    Draw,
    OracleKind,
    array,
    bits_of,
    check_equal,
    check_tensor,
    check_true,
    exact,
    layouts,
    read,
    within,
)
from torchstone.support.compile.compiled import compiling, each_compiler


def same(values, dtype):
    return exact(values, dtype, signed_zeros=False)


@each_compiler(needs=[Capability.VIEWS, Capability.INPLACE])
def test_mutation(subject, dtype, device, expect):
    draw = Draw("compile/mutation")
    a, b = (draw.integers((19, 37), dtype).data for _ in range(2))

    @compiling(expect, subject)
    def inputs(compile):
        def function(x, y):
            before = x + 1
            x.mul_(2)
            y[1:, ::2].add_(x[:-1, ::2])
            x[1:] = x[:-1].clone()
            return before, x + y

        x, y = 2 * a, b.copy()
        y[1:, ::2] += x[:-1, ::2]
        x[1:] = x[:-1].copy()
        operands = array(a, dtype).laid_out(layouts.MISALIGNED), array(b, dtype).laid_out(layouts.SLICED)
        yield from compile(function).gives("in place", operands, same(a + 1, dtype), same(x + y, dtype))

    @compiling(expect, subject)
    def aliased_inputs(compile):
        def function(x, y):
            x.add_(1)
            return y * 2

        base, values = device.tensor(a, dtype), a + (np.arange(19) < 10)[:, None]
        yield check_equal(
            "one view sees the write to another", compile(function)(base[:10], base[5:]), 2 * values[5:]
        )
        yield check_equal("and so does their base", base, values)

    @compiling(expect, subject)
    def results(compile):
        def function(x):
            y = x * 2
            row = y[3]
            return x[1], x * 1, y, row, y + 1

        program, x = compile(function), device.tensor(a, dtype)
        view, copy, y, row, last = program(x)
        program(device.tensor(b, dtype))
        yield check_equal("a result outlasts the next call", last, 2 * a + 1)
        yield check_equal("and is not reused for another", y, 2 * a)
        x.fill_(5)
        y.fill_(7)
        yield check_equal("a view of an input is still one", view, 5)
        yield check_equal("so is a view of a result", row, 7)
        yield from check_tensor(device, "a product with 1 after its input changed", copy, same(a, dtype))

    @compiling(expect, subject, needs=[Capability.RANDOM], kind=OracleKind.RELATION)
    def generator(compile):
        program, x = compile(lambda x: (torch.rand_like(x), torch.rand_like(x))), device.tensor(a, dtype)
        draws = []
        for _ in range(2):
            device.seed(5)
            draws.append([*program(x), *program(x)])
        first, again = ([bits_of(each).tobytes() for each in four] for four in draws)
        yield check_true("draws differ, within a call and between calls", len(set(first)) == 4)
        yield check_true("a seed repeats them", first == again)
        # By Hoeffding's inequality, a right mean is further out less than once in 10^15.
        values = np.array([read(each).data for each in draws[0]])
        yield check_true(
            "they spread over [0, 1)",
            0 <= values.min() <= values.max() < 1 and abs(values.mean() - 0.5) < 0.08,
        )


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(37, eps=2.0**-20, momentum=0.5, affine=False)
        self.scale = torch.nn.Parameter(torch.ones(37))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.norm(x) * self.scale + self.calls


@each_compiler(needs=[Capability.INPLACE])
def test_buffers(subject, dtype, device, expect):
    @compiling(expect, subject, using=[torch.int64])
    def batch_norm(compile):
        def near(values):
            """No value here exceeds 16, and none has more than 64 roundings behind it."""
            return within(values, dtype, 16 * 64 * 2.0**-24, "64 roundings of the largest value")

        module, draw = Counting().to(device.torch), Draw("compile/buffers")
        program, mean, variance = compile(module), 0, 1
        for step in (1, 2, 3, 4):
            x = draw.integers((16, 37), dtype).data
            module.train(step < 4)
            if module.training:
                mean, variance = (mean + x.mean(0)) / 2, (variance + x.var(0, ddof=1)) / 2
            centre, spread = (x.mean(0), x.var(0)) if module.training else (mean, variance)
            with torch.no_grad():
                module.scale.fill_(step / 2)
                result = program(device.tensor(x, dtype))
            values = (x - centre) / np.sqrt(spread + module.norm.eps) * step / 2 + step
            yield from check_tensor(device, f"the result of call {step}", result, near(values))
            yield from check_tensor(
                device, f"the mean after call {step}", module.norm.running_mean, near(mean)
            )
            yield from check_tensor(
                device, f"the variance after call {step}", module.norm.running_var, near(variance)
            )
        yield check_equal("the module has counted its calls", module.calls, 4)
        yield check_equal("and the norm its batches", module.norm.num_batches_tracked, 3)


@each_compiler(needs=[Capability.BACKWARD, Capability.VIEWS])
def test_compiled_backward(subject, dtype, device, expect):
    @compiling(expect, subject, using=[torch.int64, torch.bool])
    def several_calls(compile):
        """All forward passes come first, so each must keep what it saved. Halves keep ReLU off its kink."""
        draw = Draw("compile/backward")
        table, weight, bias = (draw.integers(shape, dtype).data for shape in ((11, 19), (37, 19), 37))
        leaves = [device.tensor(x, dtype).requires_grad_() for x in (table, weight, bias + 0.5)]
        wanted = [np.zeros_like(x) for x in (table, weight, bias)]

        def function(rows, table, weight, bias):
            hidden = F.linear(F.embedding(rows, table), weight, bias)
            return hidden.relu() * hidden

        program, passes = compile(function, dynamic=True), []
        for count, layout in ((67, layouts.PLAIN), (23, layouts.TRANSPOSED), (67, layouts.PLAIN)):
            rows, incoming = draw.indices(count, 11), draw.integers((count, 37), dtype, -1, 1)
            result = program(device.upload(rows), *leaves)
            active = np.maximum(table[rows.data] @ weight.T + bias + 0.5, 0)
            yield from check_tensor(device, "the result", result, same(active**2, dtype))
            passes.append((result, device.upload(incoming.laid_out(layout))))
            inner = 2 * active * incoming.data
            np.add.at(wanted[0], rows.data, inner @ weight)
            wanted[1] += inner.T @ table[rows.data]
            wanted[2] += inner.sum(0)
        for result, incoming in passes:
            result.backward(incoming)
        for name, leaf, values in zip(("table", "weight", "bias"), leaves, wanted, strict=True):
            yield from check_tensor(device, f"the {name}'s gradient", leaf.grad, same(values, dtype))

    @compiling(expect, subject, using=[torch.bool], needs=[Capability.RANDOM], kind=OracleKind.RELATION)
    def dropout(compile):
        x = device.tensor(np.ones(1031), dtype).requires_grad_()
        result = compile(lambda x: F.dropout(x, 0.5))(x)
        result.backward(device.tensor(np.full(1031, 3), dtype))
        values = read(result).data
        yield check_true("some elements are dropped and the others doubled", set(values) == {0, 2})
        yield check_equal("the backward pass has the same mask", x.grad, 3 * values)
