"""An operator on a nested tensor gives what it would give for each component alone."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from torchstone.judge import Capability, Draw, Step, check_tensor, check_true, each, exact, within

LAYOUTS = {"jagged": torch.jagged, "strided": torch.strided}
LENGTHS, WIDTH = (5, 1, 67, 2, 33), 24
TYPES = (torch.float32, torch.float64, torch.float16)


def nested(names=LAYOUTS, types=TYPES, needs=()):
    return each(lambda: names, types, needs=[Capability.NESTED, Capability.VIEWS, *needs])


def whole(key, dtype, shape):
    return Draw(f"nested/{key}").integers(shape, dtype).data


def components(key, dtype, lengths=LENGTHS, width=WIDTH):
    return [whole(f"{key}/{n}", dtype, (length, width)) for n, length in enumerate(lengths)]


def build(device, parts, layout, dtype, **options):
    tensors = [device.tensor(part, dtype) for part in parts]
    return torch.nested.nested_tensor(tensors, layout=LAYOUTS[layout], device=device.torch, **options)


def same(values, dtype):
    return exact(values, dtype, signed_zeros=False)


def consists_of(device, x, expected):
    found = x.detach().unbind()
    yield check_true(
        f"it is nested, with {len(expected)} components", x.is_nested and len(found) == len(expected)
    )
    for n, (part, wanted) in enumerate(zip(found, expected, strict=False)):
        yield from check_tensor(device, f"component {n}", part, wanted)


def padded(parts, padding, length):
    return np.array([np.pad(x, ((0, length - len(x)), (0, 0)), constant_values=padding) for x in parts])


@nested()
def test_nested_structure(subject, dtype, device, expect):
    parts = components("a", dtype)
    expected = [same(part, dtype) for part in parts]
    make = partial(build, device, parts, subject, dtype)

    @expect.subcase
    def unbind():
        yield from consists_of(device, make(), expected)

    @expect.subcase
    def copies():
        yield from consists_of(device, make().clone(), expected)
        yield from consists_of(device, make().cpu(), [part.on_host() for part in expected])
        yield from consists_of(device, make().cpu().to(device.torch), expected)

    @expect.subcase
    def transposed():
        yield from consists_of(device, make().transpose(1, 2), [same(part.T, dtype) for part in parts])

    def padding(length, *size):
        dense = torch.nested.to_padded_tensor(make(), -7.0, *size)
        yield from check_tensor(device, "the padded tensor", dense, same(padded(parts, -7, length), dtype))

    expect.subcase(partial(padding, max(LENGTHS)), "padded")
    expect.subcase(partial(padding, 70, (len(LENGTHS), 70, WIDTH)), "padded-further")

    def from_offsets():
        values, offsets = whole("values", dtype, (40, WIDTH)), [0, 0, 7, 7, 38, 40]
        base = device.tensor(values, dtype)
        x = torch.nested.nested_tensor_from_jagged(base, device.tensor(offsets, torch.int64), max_seqlen=31)
        pieces = np.split(values, offsets[1:-1])
        yield from consists_of(device, x, [same(piece, dtype) for piece in pieces])
        yield from check_tensor(device, "the sums", x.sum(1), same([piece.sum(0) for piece in pieces], dtype))
        base.neg_()
        yield from consists_of(device, x, [same(-piece, dtype) for piece in pieces])

    if subject == "jagged":
        expect.subcase(from_offsets, needs=[Capability.INPLACE])


@nested()
def test_nested_operators(subject, dtype, device, expect):
    parts = components("a", dtype)
    weight, bias = whole("weight", dtype, (16, WIDTH)), whole("bias", dtype, 16)
    on_device = partial(device.tensor, dtype=dtype)
    make = partial(build, device, parts, subject, dtype)

    def by_component(function, oracle):
        yield from consists_of(device, function(make()), [same(oracle(part), dtype) for part in parts])

    def to_dense(function, oracle):
        yield from check_tensor(device, "the result", function(make()), same(list(map(oracle, parts)), dtype))

    calls = {
        "relu": (F.relu, lambda a: np.maximum(a, 0)),
        "add": (lambda x: torch.add(x, x.abs(), alpha=2), lambda a: a + 2 * np.abs(a)),
        "mul": (lambda x: x * -x * 0.5, lambda a: a * -a / 2),
        "linear": (lambda x: F.linear(x, on_device(weight), on_device(bias)), lambda a: a @ weight.T + bias),
    }
    if subject == "jagged":
        calls["broadcast"] = (lambda x: x + on_device(weight[0]), lambda a: a + weight[0])
        calls["sum-last"] = (lambda x: x.sum(-1, keepdim=True), lambda a: a.sum(-1, keepdims=True))
        expect.subcase(partial(to_dense, lambda x: x.sum(1), lambda a: a.sum(0)), "sum-ragged")
        # All are negative, so padding with zeros shows.
        expect.subcase(partial(to_dense, lambda x: (x - 4).amax(1), lambda a: a.max(0) - 4), "amax-ragged")
    else:
        calls["bmm"] = (lambda x: torch.bmm(x, x.transpose(1, 2).contiguous()), lambda a: a @ a.T)
    for label, call in calls.items():
        expect.subcase(partial(by_component, *call), label)

    def softmax(dim):
        def oracle(part):
            axis = dim - 1
            powers = Step.of(part - part.max(axis, keepdims=True), dtype).exp()
            return (powers / powers.sum(axis, keepdims=True)).expected("exp, a sum, a division")

        yield from consists_of(device, make().softmax(dim), list(map(oracle, parts)))

    for dim in (1, 2):
        expect.subcase(partial(softmax, dim), f"softmax-dim={dim}")


@nested(types=TYPES[:2], needs=[Capability.BACKWARD])
def test_nested_backward(subject, dtype, device, expect):
    parts = components("a", dtype)
    on_device = partial(device.tensor, dtype=dtype)

    @expect.subcase
    def linear():
        w, incoming = whole("weight", dtype, (16, WIDTH)), components("incoming", dtype, width=16)
        x = build(device, parts, subject, dtype, requires_grad=True)
        weight, bias = on_device(w).requires_grad_(), on_device(np.zeros(16)).requires_grad_()
        dense = torch.nested.to_padded_tensor(F.linear(x, weight, bias), 0.0)
        dense.backward(on_device(padded(incoming, 9, max(LENGTHS))))
        rows = np.vstack(incoming)
        yield from consists_of(device, x.grad, [same(part @ w, dtype) for part in incoming])
        yield from check_tensor(
            device, "the weight's gradient", weight.grad, same(rows.T @ np.vstack(parts), dtype)
        )
        yield from check_tensor(device, "the bias's gradient", bias.grad, same(rows.sum(0), dtype))

    @expect.subcase
    def to_components():
        leaves = [on_device(part).requires_grad_() for part in parts]
        x = torch.nested.as_nested_tensor(leaves, layout=LAYOUTS[subject])
        sum(n * part.sum() for n, part in enumerate((x * x).unbind(), 1)).backward()
        for n, (leaf, part) in enumerate(zip(leaves, parts, strict=True), 1):
            yield from check_tensor(device, f"gradient {n - 1}", leaf.grad, same(2 * n * part, dtype))


@nested(types=[torch.float32])
def test_nested_attention(subject, dtype, device, expect):
    """A query of zeros attends evenly to its own sequence, and not at all to padding or to a neighbour."""
    lengths = (5, 2, 67, 33)
    parts = components("a", dtype, lengths, 16)

    @expect.subcase
    def even():
        heads = [part.reshape(-1, 2, 8) for part in parts]
        x = build(device, heads, subject, dtype).transpose(1, 2)
        x = x.contiguous() if subject == "strided" else x
        result = F.scaled_dot_product_attention(x * 0, x, x)
        means = [np.broadcast_to(part.mean(0), part.shape) for part in heads]
        # Fused kernels multiply float32 in several steps of TF32.
        expected = [within(mean, dtype, 3 * 2.0**-10, "weights cut to 10 bits") for mean in means]
        yield from consists_of(device, result.transpose(1, 2), expected)
