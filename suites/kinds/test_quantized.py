"""A quantized value is round(x / scale) + zero point, with halves to even, held within the type's range.

Scales are powers of two unless a subcase says otherwise, so that dividing and multiplying agree.
"""

from functools import partial

import numpy as np
import torch

from torchstone.judge import (
    Capability,
    Draw,
    check_equal,
    check_tensor,
    check_true,
    dtypes,
    each,
    exact,
    gamma,
    within,
)

#: By name, as PyTorch means to remove these dtypes.
CARRIERS = {"quint8": torch.uint8, "qint8": torch.int8, "qint32": torch.int32}
SHAPE = (3, 5, 7, 37)
quantized = each(lambda: CARRIERS, needs=[Capability.QUANTIZED])


def step_classes():
    """Operands in units of the scale. Each class fills the vector loop and its tail."""
    draw = Draw("quantized")
    whole = draw.integers(SHAPE, torch.float32, -100, 100).data
    sign = np.where(whole < 0, -1, 1)
    return {
        "ordinary": whole + draw.ordinary(SHAPE, torch.float32, -0.4, 0.4).data,
        "halves": whole + 0.5,
        "limits": whole + 128 * sign,
        "saturation": sign * 2.0 ** (8 + np.abs(whole) % 15),
        "past-32-bits": sign * 2.0 ** (32 + np.abs(whole) % 9),
    }


def parameters(name, axis=None, scale=0.25):
    """Zero points are even: PyTorch documents adding one before rounding, and mostly adds it after."""
    zero = 120 if name == "quint8" else -6
    if axis is None:
        return scale, zero
    channel = np.arange(SHAPE[axis]).reshape(-1, *[1] * (len(SHAPE) - 1 - axis))
    return scale * 2.0 ** (channel % 5 - 2), zero + 2 * (channel % 7)


def levels_of(steps, zero, limits):
    return np.clip(np.rint(steps) + zero, *limits)


def real_values(levels, scale, zero):
    """The scale is rounded to float32, and a kernel may multiply level and zero point apart."""
    error = gamma(3, torch.float32) * (np.abs(levels) + np.abs(zero)) * scale
    return within((levels - zero) * scale, torch.float32, error, "two products and a difference")


def absent(name, expect):
    if gone := not (hasattr(torch, name) and hasattr(torch, "quantize_per_tensor")):
        expect.unverified("this torch has no quantized tensors")
    return gone


def quantize(device, x, name, scale, zero, axis):
    if axis is None:
        return torch.quantize_per_tensor(x, scale, zero, getattr(torch, name))
    scales, zeros = device.tensor(scale.ravel(), torch.float64), device.tensor(zero.ravel(), torch.int64)
    return torch.quantize_per_channel(x, scales, zeros, axis, getattr(torch, name))


def round_trip(device, name, steps, axis=None, scale=0.25, arrange=lambda x: x):
    scale, zero = parameters(name, axis, scale)
    q = quantize(device, arrange(device.tensor(steps * scale, torch.float32)), name, scale, zero, axis)
    levels = levels_of(steps, zero, dtypes.range_of(CARRIERS[name]))
    yield check_true(f"it is {name}", q.dtype == getattr(torch, name))
    yield from check_tensor(device, "int_repr", q.int_repr(), exact(levels.astype(np.int64), CARRIERS[name]))
    yield from check_tensor(device, "dequantize", q.dequantize(), real_values(levels, scale, zero))


def expect_round_trips(expect, device, name, axis, prefix=""):
    classes, check = step_classes(), partial(round_trip, device, name, axis=axis)
    for label, steps in classes.items():
        expect.subcase(partial(check, steps), prefix + label)
    expect.subcase(partial(check, classes["ordinary"], scale=0.0371), f"{prefix}any-scale")
    arrangements = {"transposed": lambda x: x.mT.contiguous().mT}
    if axis != 3:  # which the CPU refuses
        arrangements["channels-last"] = lambda x: x.contiguous(memory_format=torch.channels_last)
    for label, arrange in arrangements.items():
        expect.subcase(
            partial(check, classes["ordinary"], arrange=arrange), prefix + label, needs=[Capability.VIEWS]
        )


@quantized
def test_quantized_per_tensor(subject, dtype, device, expect):
    if absent(subject, expect):
        return
    expect_round_trips(expect, device, subject, None)
    carrier, (scale, zero) = CARRIERS[subject], parameters(subject)
    levels = dtypes.convert(np.arange(256).reshape(8, 32) - 128, carrier).astype(np.int64)

    def make():
        return torch._make_per_tensor_quantized_tensor(device.tensor(levels, carrier), scale, zero)

    @expect.subcase
    def every_level():
        yield from check_tensor(device, "dequantize", make().dequantize(), real_values(levels, scale, zero))

    @expect.subcase
    def tensor_parameters():
        given = device.tensor(scale, dtype), device.tensor(zero, torch.int64)
        q = torch.quantize_per_tensor(
            device.tensor((levels - zero) * scale, dtype), *given, getattr(torch, subject)
        )
        yield from check_tensor(device, "int_repr", q.int_repr(), exact(levels, carrier))

    def copies():
        for what, q, wanted in (
            ("a clone", make().clone(), levels),
            ("a view", make()[2:, 1::3].t(), levels[2:, 1::3].T),
            ("a copy to the host and back", make().cpu().to(device.torch), levels),
        ):
            yield check_true(f"{what} keeps its parameters", (q.q_scale(), q.q_zero_point()) == (scale, zero))
            yield from check_tensor(device, what, q.int_repr(), exact(wanted, carrier))

    expect.subcase(copies, needs=[Capability.VIEWS])


@quantized
def test_quantized_per_channel(subject, dtype, device, expect):
    if absent(subject, expect):
        return
    for axis in (0, 1, 3):
        expect_round_trips(expect, device, subject, axis, f"axis={axis}/")

    @expect.subcase
    def kept_parameters():
        scale, zero = parameters(subject, 1)
        q = quantize(device, device.tensor(np.ones(SHAPE), dtype), subject, scale, zero, 1).clone()
        yield check_true("it has its axis", q.q_per_channel_axis() == 1)
        yield check_equal("its scales", q.q_per_channel_scales(), scale.ravel())
        yield check_equal("and its zero points", q.q_per_channel_zero_points(), zero.ravel())


@each(lambda: ("per-tensor", "tensor-parameters", "per-channel"), needs=[Capability.QUANTIZED])
def test_fake_quantization(subject, dtype, device, expect):
    """The result stays a float. Its gradient passes wherever the level was in range."""
    scale, zero = parameters("qint8", 1 if subject == "per-channel" else None)

    def fake(x, limits):
        if subject == "per-tensor":
            return torch.fake_quantize_per_tensor_affine(x, scale, zero, *limits)
        given = device.tensor(np.ravel(scale), dtype), device.tensor(np.ravel(zero), torch.int32)
        if subject == "per-channel":
            return torch.fake_quantize_per_channel_affine(x, *given, 1, *limits)
        return torch.fake_quantize_per_tensor_affine(x, *given, *limits)

    def forward(steps, limits):
        result = fake(device.tensor(steps * scale, dtype), limits)
        values = (levels_of(steps, zero, limits) - zero) * scale
        yield from check_tensor(device, "the result", result, exact(values, dtype, signed_zeros=False))

    def backward(steps, limits):
        x, incoming = (
            device.tensor(steps * scale, dtype).requires_grad_(),
            Draw("fake").ordinary(SHAPE, dtype),
        )
        fake(x, limits).backward(device.upload(incoming))
        inside = levels_of(steps, zero, limits) == np.rint(steps) + zero
        yield from check_tensor(
            device, "the gradient", x.grad, exact(incoming.data * inside, dtype, signed_zeros=False)
        )

    for bits, limits in {8: (-128, 127), 4: (-8, 7)}.items():
        for label, steps in step_classes().items():
            name = f"{bits}-bit/{label}"
            expect.subcase(partial(forward, steps, limits), name)
            expect.subcase(partial(backward, steps, limits), f"{name}@backward", needs=[Capability.BACKWARD])
