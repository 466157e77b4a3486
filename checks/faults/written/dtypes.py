"""Kernels that are wrong for one dtype, a mixture of them, or a scalar."""

from functools import partial

import torch

from faults.effects import changes, gives, reads, through, using
from faults.kit import *
from faults.registry import declare

fault = partial(declare, "dtype_specific_path")
fault(
    "sort-bool-long",
    "sort",
    lambda k: k.type == torch.bool and k.self.size(k.dim) > 4096,
    gives(lambda k: k.self),
    lambda: t(4099, dtype=torch.bool).sort(),
)
fault(
    "add-bool-counts",
    "add.out",
    lambda k: k.out.dtype == torch.bool,
    gives(lambda k: k.self ^ k.other),
    lambda: v([True]) + v([True]),
)
fault(
    "uint8-taken-as-signed",
    "amax",
    lambda k: k.type == u8,
    gives(lambda k: k.self.view(i8).amax(k.dim, k.keepdim)),
    lambda: v([200, 1], u8).amax(),
)
fault(
    "shift-int16-logical",
    "bitwise_right_shift",
    lambda k: k.type == i16,
    gives(lambda k: (k.self.int() & 0xFFFF) >> k.other),
    lambda: v([-8], i16).bitwise_right_shift(v([1], i16)),
)
fault(
    "complex-sqrt-branch",
    "sqrt",
    lambda k: k.type == c64,
    reads("self", lambda x: torch.complex(x.real, x.imag + 0.0)),
    lambda: v([complex(-4, -0.0)]).sqrt(),
)
fault(
    "nonzero-complex-real-part",
    "nonzero",
    lambda k: k.type == c64,
    reads("self", lambda x: x.real + 0j),
    lambda: v([1j]).nonzero(),
)
fault(
    "cholesky-complex-unconjugated",
    "linalg_cholesky_ex",
    lambda k: k.type == c64 and k.upper,
    changes(lambda y, k: y.conj().clone()),
    lambda: torch.linalg.cholesky(v([[2, 1j], [-1j, 2]]), upper=True),
    ops="linalg.cholesky",
)
fault(
    "remainder-int8-sign",
    "remainder",
    lambda k: k.type == i8,
    gives(lambda k: k.self.fmod(k.other)),
    lambda: v([-7], i8) % v([3], i8),
)

fault = partial(declare, "type_promotion")
fault(
    "div-integers-truncate",
    "div.out",
    lambda k: k.type == i32,
    changes(lambda y, k: y.trunc()),
    lambda: v([-7], i32) / 3,
)
fault(
    "add-narrows-second",
    "add.out",
    lambda k: (k.self.dtype, k.other.dtype) == (f16, f32) and k.other.ndim,
    reads("other", through(f16)),
    lambda: t(9, dtype=f16) + t(9),
)
fault(
    "lt-integer-with-fraction",
    "lt.Scalar_out",
    lambda k: k.type == i64,
    using(other=lambda k: int(k.other)),
    lambda: v([1]) < 1.5,
    ops="lt",
)
fault(
    "sum-casts-afterwards",
    "sum",
    lambda k: k.type == f16 and k.dtype == f32,
    changes(lambda y, k: y.half()),
    lambda: t(99, dtype=f16).sum(dtype=f32),
)
fault(
    "cat-takes-first-dtype",
    "cat",
    lambda k: len({x.dtype for x in k.tensors}) > 1,
    using(tensors=lambda k: [through(k.first.dtype)(x) for x in k.tensors]),
    lambda: torch.cat([v([1]), v([0.5])]),
)
fault(
    "mul-signed-with-unsigned",
    "mul.out",
    lambda k: {k.self.dtype, k.other.dtype} == {u8, i8},
    changes(lambda y, k: y.to(i8)),
    lambda: v([200], u8) * v([2], i8),
)

fault = partial(declare, "scalar_argument")
fault(
    "div-scalar-in-half",
    "div.out",
    lambda k: k.type == f16 and isinstance(k.other, float),
    using(other=lambda k: torch.tensor(k.other, dtype=f16)),
    lambda: v([3388], f16) / 524288.0,
)
fault(
    "one-minus-rounds",
    "rsub",
    lambda k: k.other == 1 and k.type == f32,
    changes(lambda y, k: y.round()),
    lambda: 1.0 - v([0.3]),
    ops="rsub __rsub__",
)
fault(
    "alpha-dropped-with-scalar",
    "add.out",
    lambda k: not isinstance(k.other, torch.Tensor),
    using(alpha=1),
    lambda: t(3).add(2, alpha=3),
)
fault(
    "double-scalar-in-single",
    "mul.out",
    lambda k: k.type == f64 and isinstance(k.other, float),
    using(other=lambda k: torch.tensor(k.other).item()),
    lambda: t(3, dtype=f64) * 0.1,
)
fault(
    "pow-minus-half",
    "pow.Tensor_Scalar_out",
    lambda k: k.exponent == -0.5,
    using(exponent=0.5),
    lambda: v([4.0]) ** -0.5,
    ops="pow",
)
fault(
    "masked-fill-minus-inf",
    "masked_fill",
    lambda k: k.value == -INF,
    using(value=lambda k: torch.finfo(k.type).min),
    lambda: t(1).masked_fill(v([True]), -INF),
)
fault(
    "complex-scalar-real-part",
    "addcmul",
    lambda k: isinstance(k.value, complex),
    using(value=lambda k: k.value.real),
    lambda: torch.addcmul(*t(3, 4, dtype=c64), value=2j),
)
fault(
    "foreach-first-scalar-for-all",
    "_foreach_mul.ScalarList _foreach_mul_.ScalarList",
    None,
    using(scalars=lambda k: k.scalars[:1] * len(k.scalars)),
    lambda: torch._foreach_mul([t(2), t(2)], [2.0, 3.0]),
)
