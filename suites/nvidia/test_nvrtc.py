"""NVRTC compiles kernels for this GPU as the program runs. Many of PyTorch's special functions need that."""

from functools import partial

import numpy as np
import torch

from torchstone.judge import Capability, Level, OracleKind, check_equal, check_true, dtypes, once
from torchstone.support import nvidia

SOURCE = "template <typename T> T torchstone_mix(T x, T y, T alpha) { return x * y + alpha * x; }"
INVALID = "template <typename T> T torchstone_invalid(T x) { return undeclared(x); }"
#: Every result is a whole number that each dtype holds.
X, Y = np.arange(2 * 1031) % 11 - 5, np.arange(2 * 1031) % 7


@once(level=Level.SMOKE, devices=("cuda",))
def test_nvrtc(device, expect):
    """A kernel that NVRTC compiles is right in each dtype, and invalid source is refused."""

    def mix(dtype):
        x, y = device.tensor(X, dtype), device.tensor(Y, dtype)
        kernel = nvidia.jit_kernel(SOURCE, alpha=1)
        yield check_true("the result has its operands' dtype", kernel(x, y).dtype == dtype)
        yield check_equal("a vectorised kernel is right", kernel(x, y), X * Y + X)
        yield check_equal("it takes a new scalar", kernel(x, y, alpha=3), X * Y + 3 * X)
        yield check_equal("a strided kernel is right", kernel(x[::2], y[1::2]), X[::2] * Y[1::2] + X[::2])

    for dtype in (*dtypes.FLOATS, torch.int32, torch.int64):
        check, name = partial(mix, dtype), dtypes.name_of(dtype)
        expect.that(name, check, OracleKind.INDEPENDENT, using=[dtype], needs=[Capability.VIEWS])

    @expect.subcase
    def invalid_source():
        kernel, x = nvidia.jit_kernel(INVALID), device.tensor(X, torch.float32)
        yield check_true("source that does not compile is refused", device.refuses(lambda: kernel(x)))
