"""An operator on a nested tensor gives what it would give for each component alone."""

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import Capability, Draw, Step, each, within
from torchstone.support.kinds.nested import LAYOUTS, NestedCase

LENGTHS, WIDTH = (5, 1, 67, 2, 33), 24


def each_layout(types=(torch.float32, torch.float64, torch.float16), needs=()):
    return each(lambda: LAYOUTS, types, needs=[Capability.NESTED, Capability.VIEWS, *needs])


def integers(key, dtype, shape):
    return Draw(f"nested/{key}").integers(shape, dtype).data


def components(key, dtype, lengths=LENGTHS, width=WIDTH):
    return [integers(f"{key}/{n}", dtype, (length, width)) for n, length in enumerate(lengths)]


def padded(parts, padding, length):
    return np.array([np.pad(x, ((0, length - len(x)), (0, 0)), constant_values=padding) for x in parts])


def gives_nested(case, function, oracle):
    """`function` of a nested tensor has the `oracle` of each component."""
    parts = components("a", case.dtype)
    expected = [case.equal_to(oracle(part)) for part in parts]
    yield from case.check_components(function(case.build(parts)), expected)


def gives_dense(case, function, oracle):
    """`function` of a nested tensor has the `oracle` of each component as a row."""
    parts = components("a", case.dtype)
    yield from case.check_dense("the result", function(case.build(parts)), [oracle(part) for part in parts])


def copies(case):
    parts = components("a", case.dtype)
    expected = [case.equal_to(part) for part in parts]
    yield from case.check_components(case.build(parts).clone(), expected)
    yield from case.check_components(case.build(parts).cpu(), [part.on_host() for part in expected])
    yield from case.check_components(case.build(parts).cpu().to(case.device.torch), expected)


def to_padded(case, length, output_size=None):
    parts = components("a", case.dtype)
    dense = torch.nested.to_padded_tensor(case.build(parts), -7.0, output_size)
    yield from case.check_dense("the padded tensor", dense, padded(parts, -7, length))


def from_offsets(case):
    """A jagged tensor is a view of its values, and may have empty components."""
    values, offsets = integers("values", case.dtype, (40, WIDTH)), [0, 0, 7, 7, 38, 40]
    base, parts = case.tensor(values), np.split(values, offsets[1:-1])
    x = torch.nested.nested_tensor_from_jagged(base, case.device.tensor(offsets, torch.int64), max_seqlen=31)
    yield from case.check_components(x, [case.equal_to(part) for part in parts])
    yield from case.check_dense("the sums", x.sum(1), [part.sum(0) for part in parts])
    base.neg_()
    yield from case.check_components(x, [case.equal_to(-part) for part in parts])


@each_layout()
def test_nested_structure(subject, dtype, expect):
    """A nested tensor keeps its components when it is unbound, copied, transposed or padded."""
    case = NestedCase(expect, subject, dtype)
    case.subcase("unbind", gives_nested, lambda x: x, lambda a: a)
    case.subcase("copies", copies)
    case.subcase("transposed", gives_nested, lambda x: x.transpose(1, 2), lambda a: a.T)
    case.subcase("padded", to_padded, max(LENGTHS))
    case.subcase("padded-further", to_padded, 70, (len(LENGTHS), 70, WIDTH))
    if subject == "jagged":
        case.subcase("from-offsets", from_offsets, needs=[Capability.INPLACE])


def softmax(case, dim):
    parts, axis, expected = components("a", case.dtype), dim - 1, []
    for part in parts:
        powers = Step.of(part - part.max(axis, keepdims=True), case.dtype).exp()
        expected.append((powers / powers.sum(axis, keepdims=True)).expected("exp, a sum, a division"))
    yield from case.check_components(case.build(parts).softmax(dim), expected)


@each_layout()
def test_nested_operators(subject, dtype, expect):
    """Elementwise operators, products, reductions and softmax treat each component by itself."""
    case = NestedCase(expect, subject, dtype)
    w, bias = integers("weight", dtype, (16, WIDTH)), integers("bias", dtype, 16)
    calls = {
        "relu": (F.relu, lambda a: np.maximum(a, 0)),
        "add": (lambda x: torch.add(x, x.abs(), alpha=2), lambda a: a + 2 * np.abs(a)),
        "mul": (lambda x: x * -x * 0.5, lambda a: a * -a / 2),
        "linear": (lambda x: F.linear(x, case.tensor(w), case.tensor(bias)), lambda a: a @ w.T + bias),
    }
    if subject == "jagged":
        calls["broadcast"] = (lambda x: x + case.tensor(w[0]), lambda a: a + w[0])
        calls["sum-last"] = (lambda x: x.sum(-1, keepdim=True), lambda a: a.sum(-1, keepdims=True))
        case.subcase("sum-ragged", gives_dense, lambda x: x.sum(1), lambda a: a.sum(0))
        # All are negative, so padding with zeros shows.
        case.subcase("amax-ragged", gives_dense, lambda x: (x - 4).amax(1), lambda a: a.max(0) - 4)
    else:
        calls["bmm"] = (lambda x: torch.bmm(x, x.transpose(1, 2).contiguous()), lambda a: a @ a.T)
    for label, (function, oracle) in calls.items():
        case.subcase(label, gives_nested, function, oracle)
    for dim in (1, 2):
        case.subcase(f"softmax-dim={dim}", softmax, dim)


def linear_backward(case):
    parts, incoming = components("a", case.dtype), components("incoming", case.dtype, width=16)
    w, rows = integers("weight", case.dtype, (16, WIDTH)), np.vstack(incoming)
    x = case.build(parts, requires_grad=True)
    weight, bias = case.tensor(w).requires_grad_(), case.tensor(np.zeros(16)).requires_grad_()
    dense = torch.nested.to_padded_tensor(F.linear(x, weight, bias), 0.0)
    dense.backward(case.tensor(padded(incoming, 9, max(LENGTHS))))
    yield from case.check_components(x.grad, [case.equal_to(part @ w) for part in incoming])
    yield from case.check_dense("the weight's gradient", weight.grad, rows.T @ np.vstack(parts))
    yield from case.check_dense("the bias's gradient", bias.grad, rows.sum(0))


def backward_to_components(case):
    parts = components("a", case.dtype)
    leaves = [case.tensor(part).requires_grad_() for part in parts]
    x = torch.nested.as_nested_tensor(leaves, layout=LAYOUTS[case.subject])
    sum(n * part.sum() for n, part in enumerate((x * x).unbind(), 1)).backward()
    for n, (leaf, part) in enumerate(zip(leaves, parts, strict=True), 1):
        yield from case.check_dense(f"gradient {n - 1}", leaf.grad, 2 * n * part)


@each_layout([torch.float32, torch.float64], [Capability.BACKWARD])
def test_nested_backward(subject, dtype, expect):
    """Gradients reach each component and the dense operands, and take nothing from the padding."""
    case = NestedCase(expect, subject, dtype)
    case.subcase("linear", linear_backward)
    case.subcase("to-components", backward_to_components)


def attends_evenly(case):
    heads = [part.reshape(-1, 2, 8) for part in components("a", case.dtype, (5, 2, 67, 33), 16)]
    x = case.build(heads).transpose(1, 2)
    if case.subject == "strided":
        x = x.contiguous()
    result = F.scaled_dot_product_attention(x * 0, x, x)
    means = [np.broadcast_to(part.mean(0), part.shape) for part in heads]
    # Fused kernels multiply float32 in several steps of TF32.
    expected = [within(mean, case.dtype, 3 * 2.0**-10, "weights cut to 10 bits") for mean in means]
    yield from case.check_components(result.transpose(1, 2), expected)


@each_layout([torch.float32])
def test_nested_attention(subject, dtype, expect):
    """A query of zeros attends evenly to its own sequence, and not at all to padding or to a neighbour."""
    NestedCase(expect, subject, dtype).subcase("even", attends_evenly)
