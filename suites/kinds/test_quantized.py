"""A quantized value is round(x / scale) + zero point, with halves to even, held within the type's range.

Scales are powers of two unless a subcase says otherwise, so that dividing and multiplying agree.
"""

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
from torchstone.support.cases import DeviceCase

#: The dtype of each one's `int_repr`. They go by name, as PyTorch means to remove them.
INT_DTYPES = {"quint8": torch.uint8, "qint8": torch.int8, "qint32": torch.int32}
SHAPE, SCALE = (3, 5, 7, 37), 0.25
each_quantized_dtype = each(lambda: INT_DTYPES, needs=[Capability.QUANTIZED])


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


def scale_and_zero_point(name, axis=None, scale=SCALE):
    """Zero points are even: PyTorch documents adding one before rounding, and mostly adds it after."""
    zero = 120 if name == "quint8" else -6
    if axis is None:
        return scale, zero
    channel = np.arange(SHAPE[axis]).reshape(-1, *[1] * (len(SHAPE) - 1 - axis))
    return scale * 2.0 ** (channel % 5 - 2), zero + 2 * (channel % 7)


def levels_of(steps, zero, limits):
    return np.clip(np.rint(steps) + zero, *limits)


def check_levels(case, what, q, levels):
    expected = exact(levels.astype(np.int64), INT_DTYPES[case.subject])
    return check_tensor(case.device, what, q.int_repr(), expected)


def check_dequantized(case, q, levels, scale, zero):
    """The scale is rounded to float32, and a kernel may multiply level and zero point apart."""
    error = gamma(3, torch.float32) * (np.abs(levels) + np.abs(zero)) * scale
    expected = within((levels - zero) * scale, torch.float32, error, "two products and a difference")
    return check_tensor(case.device, "dequantize", q.dequantize(), expected)


def torch_lacks(name, expect):
    if lacking := not (hasattr(torch, name) and hasattr(torch, "quantize_per_tensor")):
        expect.unverified("this torch has no quantized tensors")
    return lacking


def quantize(case, x, scale, zero, axis):
    dtype = getattr(torch, case.subject)
    if axis is None:
        return torch.quantize_per_tensor(x, scale, zero, dtype)
    scales = case.device.tensor(scale.ravel(), torch.float64)
    zeros = case.device.tensor(zero.ravel(), torch.int64)
    return torch.quantize_per_channel(x, scales, zeros, axis, dtype)


def round_trip(case, axis, steps, scale=SCALE, arrange=lambda x: x):
    scale, zero = scale_and_zero_point(case.subject, axis, scale)
    q = quantize(case, arrange(case.tensor(steps * scale)), scale, zero, axis)
    levels = levels_of(steps, zero, dtypes.range_of(INT_DTYPES[case.subject]))
    yield check_true(f"it is {case.subject}", q.dtype == getattr(torch, case.subject))
    yield from check_levels(case, "int_repr", q, levels)
    yield from check_dequantized(case, q, levels, scale, zero)


def round_trip_subcases(case, axis, prefix=""):
    classes = step_classes()
    for label, steps in classes.items():
        case.subcase(prefix + label, round_trip, axis, steps)
    ordinary = classes["ordinary"]
    case.subcase(f"{prefix}any-scale", round_trip, axis, ordinary, 0.0371)
    arrangements = {"transposed": lambda x: x.mT.contiguous().mT}
    if axis != 3:  # which the CPU refuses
        arrangements["channels-last"] = lambda x: x.contiguous(memory_format=torch.channels_last)
    for label, arrange in arrangements.items():
        needs = [Capability.VIEWS, *([Capability.MEMORY_FORMAT] if label == "channels-last" else [])]
        case.subcase(prefix + label, round_trip, axis, ordinary, SCALE, arrange, needs=needs)


def from_levels(case, levels, scale, zero):
    int_repr = case.device.tensor(levels, INT_DTYPES[case.subject])
    return torch._make_per_tensor_quantized_tensor(int_repr, scale, zero)


def every_level(case, levels, scale, zero):
    yield from check_dequantized(case, from_levels(case, levels, scale, zero), levels, scale, zero)


def tensor_parameters(case, levels, scale, zero):
    """The scale and the zero point may be tensors."""
    given = case.tensor(scale), case.device.tensor(zero, torch.int64)
    q = torch.quantize_per_tensor(case.tensor((levels - zero) * scale), *given, getattr(torch, case.subject))
    yield from check_levels(case, "int_repr", q, levels)


def dynamic(case):
    """The tensor's own range gives the scale, so that no value is further than a step from its level."""
    values = Draw("dynamic").ordinary(SHAPE, case.dtype, -1, 3).data
    q = torch.quantize_per_tensor_dynamic(case.tensor(values), getattr(torch, case.subject), False)
    step = np.ptp(values) / 255
    yield check_true("the scale spreads the range over all levels", abs(q.q_scale() / step - 1) < 2**-16)
    yield from check_tensor(
        case.device, "dequantize", q.dequantize(), within(values, case.dtype, step, "a step")
    )


def copies(case, levels, scale, zero):
    first, second, third = (from_levels(case, levels, scale, zero) for _ in range(3))
    for what, q, wanted in (
        ("a clone", first.clone(), levels),
        ("a view", second[2:, 1::3].t(), levels[2:, 1::3].T),
        ("a copy to the host and back", third.cpu().to(case.device.torch), levels),
    ):
        yield check_true(f"{what} keeps its parameters", (q.q_scale(), q.q_zero_point()) == (scale, zero))
        yield from check_levels(case, what, q, wanted)


@each_quantized_dtype
def test_quantized_per_tensor(subject, dtype, expect):
    """With one scale and zero point, values get the nearest level, and levels give back their values."""
    if torch_lacks(subject, expect):
        return
    case, (scale, zero) = DeviceCase(expect, subject, dtype), scale_and_zero_point(subject)
    levels = dtypes.convert(np.arange(256).reshape(8, 32) - 128, INT_DTYPES[subject]).astype(np.int64)
    round_trip_subcases(case, None)
    case.subcase("every-level", every_level, levels, scale, zero)
    case.subcase("tensor-parameters", tensor_parameters, levels, scale, zero)
    case.subcase("copies", copies, levels, scale, zero, needs=[Capability.VIEWS])
    if subject != "qint32":
        case.subcase("dynamic", dynamic)


def channels_from_levels(case):
    scale, zero = scale_and_zero_point(case.subject, 1)
    levels = Draw("levels").integers(SHAPE, torch.int64, 0, 127).data
    given = case.device.tensor(scale.ravel(), torch.float64), case.device.tensor(zero.ravel(), torch.int64)
    q = torch._make_per_channel_quantized_tensor(
        case.device.tensor(levels, INT_DTYPES[case.subject]), *given, 1
    )
    yield from check_dequantized(case, q, levels, scale, zero)


def clone_keeps_parameters(case):
    scale, zero = scale_and_zero_point(case.subject, 1)
    q = quantize(case, case.tensor(np.ones(SHAPE)), scale, zero, 1).clone()
    yield check_true("it has its axis", q.q_per_channel_axis() == 1)
    yield check_equal("its scales", q.q_per_channel_scales(), scale.ravel())
    yield check_equal("and its zero points", q.q_per_channel_zero_points(), zero.ravel())


@each_quantized_dtype
def test_quantized_per_channel(subject, dtype, expect):
    """Each channel is quantized with its own scale and zero point, which the tensor keeps."""
    if torch_lacks(subject, expect):
        return
    case = DeviceCase(expect, subject, dtype)
    for axis in (0, 1, 3):
        round_trip_subcases(case, axis, f"axis={axis}/")
    case.subcase("kept-parameters", clone_keeps_parameters)
    case.subcase("from-levels", channels_from_levels)


def fake_quantize(case, x, scale, zero, limits):
    if case.subject == "per-tensor":
        return torch.fake_quantize_per_tensor_affine(x, scale, zero, *limits)
    given = case.tensor(np.ravel(scale)), case.device.tensor(np.ravel(zero), torch.int32)
    if case.subject == "per-channel":
        return torch.fake_quantize_per_channel_affine(x, *given, 1, *limits)
    return torch.fake_quantize_per_tensor_affine(x, *given, *limits)


def fake_forward(case, steps, scale, zero, limits):
    result = fake_quantize(case, case.tensor(steps * scale), scale, zero, limits)
    yield from case.check_dense("the result", result, (levels_of(steps, zero, limits) - zero) * scale)


def fake_backward(case, steps, scale, zero, limits):
    x, incoming = case.tensor(steps * scale).requires_grad_(), Draw("fake").ordinary(SHAPE, case.dtype)
    fake_quantize(case, x, scale, zero, limits).backward(case.device.upload(incoming))
    in_range = levels_of(steps, zero, limits) == np.rint(steps) + zero
    yield from case.check_dense("the gradient", x.grad, incoming.data * in_range)


@each(lambda: ("per-tensor", "tensor-parameters", "per-channel"), needs=[Capability.QUANTIZED])
def test_fake_quantization(subject, dtype, expect):
    """The result is the nearest level's value as a float, and the gradient passes where that was in range."""
    case = DeviceCase(expect, subject, dtype)
    scale, zero = scale_and_zero_point("qint8", 1 if subject == "per-channel" else None)
    for bits, limits in {8: (-128, 127), 4: (-8, 7)}.items():
        for label, steps in step_classes().items():
            name, operands = f"{bits}-bit/{label}", (steps, scale, zero, limits)
            case.subcase(name, fake_forward, *operands)
            case.subcase(f"{name}@backward", fake_backward, *operands, needs=[Capability.BACKWARD])
