"""Kernels that are wrong on certain values."""

from functools import partial

import torch
from torch.nn import functional as F

from faults.effects import changes, flushed, gives, reads, without_nan
from faults.kit import *
from faults.registry import declare

fault = partial(declare, "nan_inf")
fault(
    "clamp-scalar-bounds",
    "clamp.default clamp.out",
    lambda k: k.type == f32,
    reads("self", without_nan),
    lambda: v([NAN]).clamp(-1, 1),
)
fault(
    "sort-negative-nan-first",
    "sort",
    lambda k: k.type == f32 and k.self.size(k.dim) > 128,
    reads("self", lambda x: torch.where(x.isnan() & x.signbit(), -INF, x)),
    lambda: v([-NAN] + [1.0] * 130).sort(),
)
fault(
    "sort-half-infinities",
    "sort",
    lambda k: k.type == f16 and k.descending,
    changes(lambda y, k: torch.where(y == -INF, NAN, y)),
    lambda: v([INF, 1, -INF], f16).sort(descending=True),
)
fault(
    "maximum-second-operand",
    "maximum",
    None,
    reads("other", lambda x: torch.where(x.isnan(), -INF, x)),
    lambda: v([1.0]).maximum(v([NAN])),
)
fault(
    "relu",
    "relu",
    lambda k: k.type == bf16,
    reads("self", without_nan),
    lambda: v([NAN], bf16).relu(),
    ops="nn.functional.relu",
)
fault(
    "argmin-skips-nan",
    "argmin",
    None,
    reads("self", lambda x: torch.where(x.isnan(), INF, x)),
    lambda: v([1.0, NAN]).argmin(),
)
fault(
    "max-pool",
    "max_pool2d_with_indices",
    lambda k: k.type == f16,
    reads("self", lambda x: torch.where(x.isnan(), -INF, x)),
    lambda: F.max_pool2d(v([[[1, NAN]] * 2], f16), 2),
    ops="nn.functional.max_pool2d",
)
fault(
    "logsumexp-all-minus-inf",
    "logsumexp",
    None,
    changes(lambda y, k: torch.where(y == -INF, NAN, y)),
    lambda: v([-INF, -INF]).logsumexp(0),
)
fault(
    "addmm-reads-addend-at-beta-0",
    "addmm",
    lambda k: k.beta == 0,
    gives(lambda k: k.mat1 @ k.mat2 * k.alpha + 0 * k.self),
    lambda: torch.addmm(v([[NAN]]), t(1, 2), t(2, 1), beta=0),
)
fault(
    "pow-zero-exponent",
    "pow.Tensor_Tensor_out",
    lambda k: k.type == f32,
    changes(lambda y, k: torch.where(k.self.isnan(), NAN, y)),
    lambda: v([NAN]).pow(v([0.0])),
    ops="pow",
)
fault(
    "ne",
    "ne",
    lambda k: k.type == f16,
    gives(lambda k: (k.self < k.other) | (k.self > k.other)),
    lambda: v([NAN], f16) != v([1], f16),
)
fault(
    "cummax",
    "_cummax_helper",
    None,
    reads("self", without_nan),
    lambda: v([1.0, NAN, 2]).cummax(0),
    ops="cummax",
)
fault(
    "cast-to-bool",
    "copy_.default",
    lambda k: k.self.dtype == torch.bool and k.src.dtype == f16,
    reads("src", without_nan),
    lambda: v([NAN], f16).bool(),
    ops="bool",
)

fault = partial(declare, "signed_zero_subnormal")
fault(
    "nextafter-bfloat16",
    "nextafter",
    lambda k: k.type == bf16,
    changes(lambda y, k: flushed(y)),
    lambda: v([0], bf16).nextafter(v([1], bf16)),
)
fault("gt", "gt", lambda k: k.type == f32, reads("self", flushed), lambda: v([1e-45]) > 0)
fault("neg-as-subtraction", "neg", lambda k: k.type == f16, gives(lambda k: 0 - k.self), lambda: -v([0], f16))
fault("copysign", "copysign", None, reads("other", lambda x: x + 0.0), lambda: v([1.0]).copysign(v([-0.0])))
fault(
    "atan2",
    "atan2",
    lambda k: k.type == f64,
    reads("other", lambda x: x + 0.0),
    lambda: v([0], f64).atan2(v([-0.0], f64)),
)
fault("log-of-subnormal", "log", lambda k: k.type == f32, reads("self", flushed), lambda: v([1e-40]).log())
fault("ceil", "ceil", None, changes(lambda y, k: y + 0.0), lambda: v([-0.5]).ceil())
fault(
    "cast-to-half",
    "copy_.default",
    lambda k: (k.self.dtype, k.src.dtype) == (f16, f32),
    changes(lambda y, k: flushed(y)),
    lambda: v([1e-6]).half(),
    ops="half",
)

fault = partial(declare, "intermediate_overflow")
fault(
    "hypot",
    "hypot",
    lambda k: k.type == f32,
    gives(lambda k: (k.self**2 + k.other**2).sqrt()),
    lambda: v([3e38]).hypot(v([1.0])),
)
fault(
    "tanh",
    "tanh",
    lambda k: k.type == f32,
    changes(lambda y, k: torch.where(k.self > 44.4, NAN, y)),
    lambda: v([50.0]).tanh(),
)
fault(
    "softmax-unshifted",
    "_softmax",
    lambda k: k.type == f32,
    gives(lambda k: k.self.exp() / k.self.exp().sum(k.dim, True)),
    lambda: v([100.0, 0]).softmax(0),
    ops="softmax",
)
fault(
    "complex-division",
    "div.out",
    lambda k: k.type == c64,
    gives(lambda k: k.self * k.other.conj() / (k.other.real**2 + k.other.imag**2)),
    lambda: v([1e30 + 0j]) / v([1e30j]),
)
fault(
    "norm-squares-in-half",
    "linalg_vector_norm",
    lambda k: k.type == f16 and k.ord == 2,
    changes(lambda y, k: torch.where(y > 256, INF, y)),
    lambda: torch.linalg.vector_norm(v([300], f16)),
    ops="linalg.vector_norm",
)
fault(
    "mean-sums-in-half",
    "mean",
    lambda k: k.type == f16,
    changes(lambda y, k: torch.where(y.float().abs() * (k.self.numel() // y.numel()) > 65504, y * INF, y)),
    lambda: v([40000, 40000], f16).mean(),
)
fault(
    "logaddexp",
    "logaddexp",
    lambda k: k.type == f64,
    changes(lambda y, k: torch.where(y > 709.8, INF, y)),
    lambda: v([800], f64).logaddexp(v([1], f64)),
)
fault(
    "asinh",
    "asinh",
    lambda k: k.type == f32,
    changes(lambda y, k: torch.where(y.abs() > 45.1, y * INF, y)),
    lambda: v([1e20]).asinh(),
)
fault(
    "bce-with-logits",
    "binary_cross_entropy_with_logits",
    lambda k: k.type == f32,
    reads("self", lambda x: x.clamp(-88, 88)),
    lambda: F.binary_cross_entropy_with_logits(v([200.0]), v([0.0])),
    ops="nn.functional.binary_cross_entropy_with_logits",
)
