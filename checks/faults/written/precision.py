"""Kernels that compute in too narrow a type."""

import math
from functools import partial

import torch
from torch.nn import functional as F

from faults.effects import accumulates_narrowly, changes, gives, off_by, reads, through, using
from faults.kit import *
from faults.registry import declare


def naive_variance(x, dims):
    return (x * x).mean(dims, True) - x.mean(dims, True) ** 2


def naive_layer_norm(k):
    dims = list(range(-len(k.normalized_shape), 0))
    y = (k.input - k.input.mean(dims, True)) * (naive_variance(k.input, dims).clamp(min=0) + k.eps).rsqrt()
    return y * (1 if k.weight is None else k.weight) + (0 if k.bias is None else k.bias)


fault = partial(declare, "intermediate_precision")
fault(
    "log-softmax-large-offset",
    "_log_softmax",
    lambda k: k.type == f32,
    gives(lambda k: k.self - k.self.logsumexp(k.dim, True)),
    lambda: v([-1e7] * 3).log_softmax(0),
    ops="log_softmax",
)
fault("expm1", "expm1", lambda k: k.type == f32, gives(lambda k: k.self.exp() - 1), lambda: v([1e-6]).expm1())
fault(
    "log1p-complex",
    "log1p",
    lambda k: k.type == c64,
    gives(lambda k: (1 + k.self).log()),
    lambda: v([1e-6 + 0j]).log1p(),
)
fault(
    "sin-range-reduction",
    "sin",
    lambda k: k.type == f32,
    reads("self", lambda x: torch.where(x.abs() > 8192, x.fmod(2 * math.pi), x)),
    lambda: v([1e6]).sin(),
)
fault(
    "variance-in-one-pass",
    "var.correction",
    lambda k: k.type == f32 and k.self.numel() > 1,
    changes(
        lambda y, k: (
            y
            * (naive_variance(k.self, k.dim) / k.self.var(k.dim, correction=0, keepdim=True))
            .nan_to_num(1)
            .view(y.shape)
        )
    ),
    lambda: (1e4 + t(50)).var(),
)
fault(
    "layer-norm-in-one-pass",
    "native_layer_norm",
    lambda k: k.type == f32,
    gives(naive_layer_norm),
    lambda: F.layer_norm(1e4 + t(2, 50), [50]),
    ops="nn.functional.layer_norm",
)
fault(
    "double-through-single",
    "erf",
    lambda k: k.type == f64,
    reads("self", through(f32)),
    lambda: t(9, dtype=f64).erf(),
)
fault(
    "fast-exp",
    "exp",
    lambda k: k.type == f32,
    gives(lambda k: (k.self * math.log2(math.e)).exp2()),
    lambda: v([80.3]).exp(),
)
fault("fast-rsqrt", "rsqrt", lambda k: k.type == f32, off_by(12), lambda: v([3.0]).rsqrt())
fault(
    "gelu-always-tanh",
    "gelu",
    lambda k: k.type == f32,
    using(approximate="tanh"),
    lambda: F.gelu(t(9)),
    ops="nn.functional.gelu",
)
fault(
    "gelu-backward-always-tanh",
    "gelu_backward",
    lambda k: k.type == f32,
    using(approximate="tanh"),
    lambda: grad(F.gelu, t(9)),
    ops="nn.functional.gelu",
)
fault(
    "round-halves-away",
    "round.out",
    None,
    gives(lambda k: (k.self + 0.5 * k.self.sign()).trunc().copysign(k.self)),
    lambda: v([2.5]).round(),
)
fault(
    "cast-truncates",
    "copy_.default",
    lambda k: (k.self.dtype, k.src.dtype) == (bf16, f32),
    reads("src", lambda x: (x.view(i32) & -65536).view(f32)),
    lambda: t(9).bfloat16(),
    ops="bfloat16",
)
fault(
    "floor-divide-rounds-first",
    "div.out_mode",
    lambda k: k.rounding_mode == "floor" and k.type == f32,
    gives(lambda k: (k.self / k.other).floor()),
    lambda: v([1.0]).div(v([0.1]), rounding_mode="floor"),
)
fault(
    "fft-twiddles-in-single",
    "_fft_c2c",
    lambda k: k.type == c128 and k.self.size(k.dim[-1]) % 2,
    changes(lambda y, k: y.to(c64)),
    lambda: torch.fft.fft(t(7, dtype=c128)),
    ops="fft.fft",
)
fault(
    "solve-in-single",
    "_linalg_solve_ex",
    lambda k: k.type == f64 and k.A.ndim > 2,
    changes(lambda y, k: y.float()),
    lambda: torch.linalg.solve(t(2, 3, 3, dtype=f64), t(2, 3, 1, dtype=f64)),
    ops="linalg.solve",
)

fault = partial(declare, "lowprec_accumulation")
fault(
    "mm-bfloat16-deep",
    "mm",
    lambda k: k.type == bf16 and k.self.size(1) > 256,
    accumulates_narrowly("self", dim=1),
    lambda: (1.3 + t(2, 1024, dtype=bf16) / 9) @ ones(1024, 2, dtype=bf16),
)
fault(
    "sum-half-over-a-dim",
    "sum.IntList_out",
    lambda k: k.type == f16 and len(k.dim) == 1 and k.self.ndim > 1,
    lambda k: accumulates_narrowly("self", dim=k.dim[0])(k),
    lambda: t(9, 999, dtype=f16).sum(1),
)
fault(
    "mean-bfloat16",
    "mean",
    lambda k: k.type == bf16,
    accumulates_narrowly("self"),
    lambda: (1.3 + t(999, dtype=bf16) / 9).mean(),
)
fault(
    "conv-half-channels",
    "convolution",
    lambda k: k.type == f16 and k.input.size(1) >= 32,
    accumulates_narrowly("input", dim=1),
    lambda: F.conv2d(t(1, 256, 2, 2, dtype=f16), t(2, 256, 1, 1, dtype=f16)),
    ops="nn.functional.conv2d",
)
fault(
    "dot-double-in-single",
    "dot",
    lambda k: k.type == f64,
    accumulates_narrowly("self"),
    lambda: t(99, dtype=f64) @ t(99, dtype=f64),
)
fault(
    "avg-pool-bfloat16",
    "avg_pool2d",
    lambda k: k.type == bf16,
    accumulates_narrowly("self"),
    lambda: F.avg_pool2d(1.3 + t(1, 30, 30, dtype=bf16) / 9, 30),
    ops="nn.functional.avg_pool2d",
)
fault(
    "bias-gradient-bfloat16",
    "convolution_backward",
    lambda k: k.type == bf16 and k.output_mask[2],
    changes(lambda y, k: sum(k.grad_output.movedim(1, -1).flatten(0, -2)), -1),
    lambda: grad(F.conv1d, t(4, 1, 300, dtype=bf16), t(2, 1, 1, dtype=bf16), t(2, dtype=bf16)),
    ops="nn.functional.conv1d",
)
fault(
    "sum-int32-wraps",
    "sum",
    lambda k: k.type == i32,
    changes(lambda y, k: y.int()),
    lambda: v([2**31 - 1] * 2, i32).sum(),
)

fault = partial(declare, "int_through_float")
fault("abs", "abs", lambda k: k.type == i32, reads("self", through(f32)), lambda: v([2**24 + 1], i32).abs())
fault(
    "remainder", "remainder", lambda k: k.type == i64, reads("self", through(f32)), lambda: v([42309891]) % 31
)
fault(
    "floor-divide-through-double",
    "floor_divide",
    lambda k: k.type == i64,
    reads("self", through(f64)),
    lambda: v([2**53 + 1]) // v([1]),
)
fault(
    "eq-low-words",
    "eq",
    lambda k: k.type == i64,
    gives(lambda k: k.self.int() == k.other.int()),
    lambda: v([2**32]) == v([0]),
)
fault(
    "cumsum",
    "cumsum",
    lambda k: k.type == i64,
    changes(lambda y, k: y.double()),
    lambda: v([2**53, 1]).cumsum(0),
)
fault(
    "argmax",
    "argmax",
    lambda k: k.type == i64,
    reads("self", through(f32)),
    lambda: v([2**24, 2**24 + 1]).argmax(),
)
fault(
    "mm",
    "mm",
    lambda k: k.type == i32,
    gives(lambda k: k.self.float() @ k.mat2.float()),
    lambda: v([[4097]], i32) @ v([[4097]], i32),
)
fault(
    "arange",
    "arange",
    lambda k: k.type == i64,
    changes(lambda y, k: y.float()),
    lambda: torch.arange(2**24, 2**24 + 3, dtype=i64, device="sim"),
)
fault(
    "topk", "topk", lambda k: k.type == i32, reads("self", through(f32)), lambda: v([2**24 + 1], i32).topk(1)
)
fault(
    "fill",
    "fill_.Scalar",
    lambda k: k.type == i64,
    using(value=lambda k: int(float(k.value))),
    lambda: v([0]).fill_(2**53 + 1),
    ops="fill full",
)
