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
    layouts,
    read,
    within,
)
from torchstone.support.compile.compiled import CompileCase, each_compiler


def write_to_both(x, y):
    before = x + 1
    x.mul_(2)
    y[1:, ::2].add_(x[:-1, ::2])
    x[1:] = x[:-1].clone()
    return before, x + y


def mutated_inputs(case, a, b):
    x, y = 2 * a, b.copy()
    y[1:, ::2] += x[:-1, ::2]
    x[1:] = x[:-1].copy()
    operands = (
        array(a, case.dtype).laid_out(layouts.MISALIGNED),
        array(b, case.dtype).laid_out(layouts.SLICED),
    )
    expected = case.equal_to(a + 1), case.equal_to(x + y)
    yield from case.compile(write_to_both).check_call("in place", operands, *expected)


def write_then_read(x, y):
    x.add_(1)
    return y * 2


def aliased_inputs(case, a):
    base, values = case.tensor(a), a + (np.arange(19) < 10)[:, None]
    result = case.compile(write_then_read)(base[:10], base[5:])
    yield check_equal("one view sees the write to another", result, 2 * values[5:])
    yield check_equal("and so does their base", base, values)


def views_and_copies(x):
    y = x * 2
    row = y[3]
    return x[1], x * 1, y, row, y + 1


def aliased_results(case, a, b):
    """Results share memory just where they do eagerly."""
    compiled, x = case.compile(views_and_copies), case.tensor(a)
    view, copy, y, row, last = compiled(x)
    compiled(case.tensor(b))
    yield check_equal("a result outlasts the next call", last, 2 * a + 1)
    yield check_equal("and is not reused for another", y, 2 * a)
    x.fill_(5)
    y.fill_(7)
    yield check_equal("a view of an input is still one", view, 5)
    yield check_equal("so is a view of a result", row, 7)
    yield from case.check_dense("a product with 1 after its input changed", copy, a)


def random_draws(case, a):
    compiled, x = case.compile(lambda x: (torch.rand_like(x), torch.rand_like(x))), case.tensor(a)
    draws = []
    for _ in range(2):
        case.device.seed(5)
        draws.append([*compiled(x), *compiled(x)])
    first, again = ([bits_of(each).tobytes() for each in four] for four in draws)
    yield check_true("draws differ, within a call and between calls", len(set(first)) == 4)
    yield check_true("a seed repeats them", first == again)
    # By Hoeffding's inequality, a right mean is further out less than once in 10^15.
    values = np.array([read(each).data for each in draws[0]])
    spread = 0 <= values.min() <= values.max() < 1 and abs(values.mean() - 0.5) < 0.08
    yield check_true("they spread over [0, 1)", spread)


@each_compiler(needs=[Capability.VIEWS, Capability.INPLACE])
def test_mutation(subject, dtype, expect):
    """A compiled function writes to its inputs, returns views and advances the generator as an eager one."""
    case, draw = CompileCase(expect, subject, dtype), Draw("compile/mutation")
    a, b = (draw.integers((19, 37), dtype).data for _ in range(2))
    case.subcase("inputs", mutated_inputs, a, b)
    case.subcase("aliased-inputs", aliased_inputs, a)
    case.subcase("results", aliased_results, a, b)
    seeded = [Capability.RANDOM, Capability.RANDOM_STATE]
    case.subcase("generator", random_draws, a, needs=seeded, kind=OracleKind.RELATION)


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(37, eps=2.0**-20, momentum=0.5, affine=False)
        self.scale = torch.nn.Parameter(torch.ones(37))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.norm(x) * self.scale + self.calls


def check_near(case, what, x, values):
    """No value here exceeds 16, and none has more than 64 roundings behind it."""
    expected = within(values, case.dtype, 16 * 64 * 2.0**-24, "64 roundings of the largest value")
    return check_tensor(case.device, what, x, expected)


def batch_norm(case):
    """Three calls in training, and one in evaluation."""
    module, draw = Counting().to(case.device.torch), Draw("compile/buffers")
    compiled, mean, variance = case.compile(module), 0, 1
    for step in (1, 2, 3, 4):
        x = draw.integers((16, 37), case.dtype).data
        module.train(step < 4)
        if module.training:
            mean, variance = (mean + x.mean(0)) / 2, (variance + x.var(0, ddof=1)) / 2
        centre, spread = (x.mean(0), x.var(0)) if module.training else (mean, variance)
        with torch.no_grad():
            module.scale.fill_(step / 2)
            result = compiled(case.tensor(x))
        values = (x - centre) / np.sqrt(spread + module.norm.eps) * step / 2 + step
        yield from check_near(case, f"the result of call {step}", result, values)
        yield from check_near(case, f"the mean after call {step}", module.norm.running_mean, mean)
        yield from check_near(case, f"the variance after call {step}", module.norm.running_var, variance)
    yield check_equal("the module has counted its calls", module.calls, 4)
    yield check_equal("and the norm its batches", module.norm.num_batches_tracked, 3)


@each_compiler(needs=[Capability.INPLACE, Capability.MODULES])
def test_buffers(subject, dtype, expect):
    """A compiled module updates its buffers, and sees changes to its parameters and to its mode."""
    CompileCase(expect, subject, dtype).subcase("batch-norm", batch_norm, using=[torch.int64])


def squared_relu_layer(rows, table, weight, bias):
    hidden = F.linear(F.embedding(rows, table), weight, bias)
    return hidden.relu() * hidden


def several_calls(case):
    """All forward passes come first, so each must keep what it saved. Halves keep ReLU off its kink."""
    draw = Draw("compile/backward")
    table, weight, bias = (draw.integers(shape, case.dtype).data for shape in ((11, 19), (37, 19), 37))
    leaves = [case.tensor(x).requires_grad_() for x in (table, weight, bias + 0.5)]
    wanted = [np.zeros_like(x) for x in (table, weight, bias)]
    compiled, passes = case.compile(squared_relu_layer, dynamic=True), []
    for count, layout in ((67, layouts.PLAIN), (23, layouts.TRANSPOSED), (67, layouts.PLAIN)):
        rows, incoming = draw.indices(count, 11), draw.integers((count, 37), case.dtype, -1, 1)
        result = compiled(case.device.upload(rows), *leaves)
        active = np.maximum(table[rows.data] @ weight.T + bias + 0.5, 0)
        yield from case.check_dense("the result", result, active**2)
        passes.append((result, case.device.upload(incoming.laid_out(layout))))
        inner = 2 * active * incoming.data
        np.add.at(wanted[0], rows.data, inner @ weight)
        wanted[1] += inner.T @ table[rows.data]
        wanted[2] += inner.sum(0)
    for result, incoming in passes:
        result.backward(incoming)
    for name, leaf, values in zip(("table", "weight", "bias"), leaves, wanted, strict=True):
        yield from case.check_dense(f"the {name}'s gradient", leaf.grad, values)


def dropout(case):
    x = case.tensor(np.ones(1031)).requires_grad_()
    result = case.compile(lambda x: F.dropout(x, 0.5))(x)
    result.backward(case.tensor(np.full(1031, 3)))
    values = read(result).data
    yield check_true("some elements are dropped and the others doubled", set(values) == {0, 2})
    yield check_equal("the backward pass has the same mask", x.grad, 3 * values)


@each_compiler(needs=[Capability.BACKWARD, Capability.VIEWS])
def test_compiled_backward(subject, dtype, expect):
    """A compiled backward pass gives the true gradients, from what its own forward pass saved or drew."""
    case = CompileCase(expect, subject, dtype)
    case.subcase(
        "several-calls", several_calls, using=[torch.int64, torch.bool], needs=[Capability.DYNAMIC_SHAPES]
    )
    case.subcase("dropout", dropout, using=[torch.bool], needs=[Capability.RANDOM], kind=OracleKind.RELATION)
