"""cuBLAS, cuBLASLt and cuDNN are right on each path, and torch has loaded the versions that it expects."""

from functools import partial

import torch

from torchstone.judge import (
    Capability,
    Level,
    backward,
    check_true,
    dtypes,
    layouts,
    once,
    operators,
    reference,
    variants,
)
from torchstone.support import nvidia

PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "nn.functional.linear")
CONVOLUTIONS = tuple(f"nn.functional.conv{kind}" for kind in ("1d", "2d", "3d", "_transpose2d"))
#: The calls of the `values` axis that show a narrow operand or accumulator.
PRECISION = ("wide", "ones", "positive", "magnitudes", "two-terms", "many-terms")


def among(names):
    return operators(
        where=lambda op, dtype: op.full_name in names and dtype in dtypes.FLOATS, devices=("cuda",)
    )


def is_large(call):
    return call.label == "aligned" or all(min(x.shape[-2:]) >= 64 for x in call.operands)


def calls(op, dtype, expect, other_layouts, suffix=""):
    """Typical calls with their gradients, calls that show precision, and those that fill matrix units."""
    gradients = op.has_derivatives(dtype) and not expect.claims.unclaimed_reason(needs=[Capability.BACKWARD])
    for axis, wanted in {
        "typical": lambda call: True,
        "values": lambda call: call.label.endswith(PRECISION),
        "sizes": is_large,
    }.items():
        for call in filter(wanted, op.calls(axis, dtype)):
            call = call.variant("", label=f"{axis}/{call.label}").variant(suffix)
            yield call
            for layout in other_layouts:
                yield from variants.uniformly(call, layout)
            if gradients and axis == "typical":
                yield from backward(call.variant("backward"))


def expect_path(op, dtype, expect, setting, *other_layouts):
    """TF32 is on first, so that a plan which is remembered for a shape shows when it is off again."""
    if dtype == torch.float32:
        with nvidia.tf32_bounds():
            for call in calls(op, dtype, expect, other_layouts, "tf32"):
                expect(nvidia.with_settings(call, setting, nvidia.tf32)).matches(reference(call))
    for call in calls(op, dtype, expect, other_layouts):
        expect(nvidia.with_settings(call, setting)).matches(reference(call))


@among(PRODUCTS)
def test_cublas(op, dtype, expect):
    """Products and their gradients are right when cuBLAS is preferred, with and without TF32."""
    expect_path(op, dtype, expect, partial(nvidia.blas, "cublas"), layouts.TRANSPOSED, layouts.MISALIGNED)


@among(PRODUCTS)
def test_cublaslt(op, dtype, expect):
    """Products and their gradients are right when cuBLASLt is preferred, with and without TF32."""
    expect_path(op, dtype, expect, partial(nvidia.blas, "cublaslt"), layouts.TRANSPOSED, layouts.MISALIGNED)


@among(CONVOLUTIONS)
def test_cudnn(op, dtype, expect):
    """Convolutions and their gradients are right with cuDNN, with and without TF32."""
    expect_path(op, dtype, expect, partial(nvidia.cudnn, "enabled", True), layouts.CHANNELS_LAST)


@among(CONVOLUTIONS)
def test_cudnn_deterministic(op, dtype, expect):
    """Convolutions and their gradients are right with cuDNN's deterministic algorithms."""
    expect_path(op, dtype, expect, partial(nvidia.cudnn, "deterministic", True), layouts.CHANNELS_LAST)


@among(CONVOLUTIONS)
def test_without_cudnn(op, dtype, expect):
    """Convolutions and their gradients are right with PyTorch's own kernels, which call cuBLAS."""
    expect_path(op, dtype, expect, partial(nvidia.cudnn, "enabled", False))


@once(level=Level.SMOKE, devices=("cuda",))
def test_cudnn_version(expect):
    """The loaded cuDNN has the major version that torch was compiled with, and no earlier minor one.

    cuDNN is compatible with programs that were compiled for an earlier minor version.
    """
    if not (versions := nvidia.cudnn_versions()):
        return expect.unverified("torch was built without cuDNN")
    header, library = versions
    statement = f"the loaded cuDNN {library} can stand for {header}, which torch was compiled with"
    compatible = library[0] == header[0] and library[1] >= header[1]
    return expect.subcase(lambda: [check_true(statement, compatible)], "agreement")


@once(level=Level.SMOKE, needs=[Capability.COLLECTIVES], devices=("cuda",))
def test_nccl_version(expect):
    """The loaded NCCL is the version that torch was compiled with."""
    if not (versions := nvidia.nccl_versions()):
        return expect.unverified("torch has loaded no shared NCCL")
    header, library = versions
    statement = f"the loaded NCCL {library} is {header}, which torch was compiled with"
    return expect.subcase(lambda: [check_true(statement, library == header)], "agreement")
