"""Other orders of summation, fused operations, and errors within CUDA's published figures."""

from functools import partial

import torch
from torch.nn import functional as F

from faults.effects import changes, flushed, gives, stepped
from faults.kit import *
from faults.registry import declare


def opmath(x):
    return x.float() if x.dtype in HALVES else x


def is_float(k):
    return all(x.is_floating_point() and x.numel() for x in k.inputs)


def lines(k):
    """The operand of a reduction in its result's arithmetic, with all reduced dimensions as the last."""
    dims = sorted(dim % k.self.ndim for dim in k.dim or range(k.self.ndim))
    x = opmath(k.self.to(k.out.dtype))
    return x.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))


def reduces(function):
    return changes(lambda y, k: function(lines(k)).view(y.shape))


def pairwise(x):
    while x.size(-1) > 1:
        x = F.pad(x, (0, x.size(-1) % 2))
        x = x[..., ::2] + x[..., 1::2]
    return x


def sequential(x):
    """NumPy adds in order and in the array's own type, which PyTorch's CPU does not."""
    return torch.from_numpy(x.resolve_neg().numpy().cumsum(-1)[..., -1].copy())


def in_lanes(x):
    x = F.pad(x, (0, -x.size(-1) % 32))
    return pairwise(sequential(x.unflatten(-1, (-1, 32)).mT))


def real_result(k):
    return is_float(k) and k.out.is_floating_point()


def split_k(a, b):
    parts = zip(opmath(a).tensor_split(4, -1), opmath(b).tensor_split(4, -2), strict=True)
    return sum(left @ right for left, right in parts)


def scan_by_doubling(k):
    x, step = k.self.to(k.out.dtype).movedim(k.dim, 0), 1
    while step < len(x):
        x, step = torch.cat([x[:step], x[step:] + x[:-step]]), 2 * step
    return x.movedim(0, k.dim)


def split_channels(k):
    x, w = opmath(k.input), opmath(k.weight)
    parts = zip(x.tensor_split(2, 1), w.tensor_split(2, 1), strict=True)
    total = sum(k.compute(input=a, weight=b, bias=None) for a, b in parts)
    return total if k.bias is None else total + opmath(k.bias).view(-1, *[1] * (x.ndim - 2))


def backwards(*names, dim):
    return lambda k: k.run([(k.given[name], k.given[name].flip(dim(k))) for name in names])


def online_softmax(k):
    x = opmath(k.self)
    top = x.amax(k.dim, True)
    return (x - top).exp() * (1 / (x - top).exp().flip(k.dim).sum(k.dim, True))


def in_two_passes(k):
    deviations = k.self - k.self.mean(k.dim, True)
    squares = deviations.square().sum(k.dim, k.keepdim)
    return squares / max(k.self.numel() // squares.numel() - (1 if k.correction is None else k.correction), 0)


legal = partial(declare, "order", legal=True)
legal("sum-sequential", "sum.IntList_out", real_result, reduces(sequential), lambda: t(999).sum(0))
legal("sum-pairwise", "sum.IntList_out", real_result, reduces(pairwise), lambda: t(9, 999).sum(1))
legal(
    "mean-in-lanes",
    "mean.out",
    real_result,
    reduces(lambda x: in_lanes(x) * (1 / x.size(-1))),
    lambda: t(9, 999).mean(1),
)
legal("mm-split-k", "mm", is_float, gives(lambda k: split_k(k.self, k.mat2)), lambda: t(9, 99) @ t(99, 9))
legal(
    "bmm-split-k",
    "bmm",
    is_float,
    gives(lambda k: split_k(k.self, k.mat2)),
    lambda: t(2, 9, 99) @ t(2, 99, 9),
)
legal(
    "dot-backwards",
    "dot",
    is_float,
    backwards("self", "tensor", dim=lambda k: 0),
    lambda: [t(999) @ t(999) for _ in range(9)],
)
legal("cumsum-by-doubling", "cumsum.out", real_result, gives(scan_by_doubling), lambda: t(99).cumsum(0))
legal(
    "conv-split-channels",
    "convolution",
    lambda k: is_float(k) and k.groups == 1 and not k.transposed and k.input.size(1) > 1,
    gives(split_channels),
    lambda: F.conv2d(t(1, 8, 5, 5), t(2, 8, 2, 2)),
    ops="nn.functional.conv2d",
)
legal(
    "index-add-backwards",
    "index_add",
    lambda k: k.index.ndim and k.source.ndim,
    lambda k: k.run(index=k.index.flip(0), source=k.source.flip(k.dim)),
    lambda: t(2).index_add(0, ix(2, 99), t(99)),
)
legal(
    "scatter-add-backwards",
    "scatter_add",
    lambda k: k.index.shape == k.src.shape,
    backwards("index", "src", dim=lambda k: k.dim),
    lambda: t(2).scatter_add(0, ix(2, 99), t(99)),
)
legal(
    "softmax-by-reciprocal",
    "_softmax",
    is_float,
    gives(online_softmax),
    lambda: t(99).softmax(0),
    ops="softmax",
)
legal(
    "variance-in-two-passes",
    "var.correction",
    lambda k: k.type == f32,
    gives(in_two_passes),
    lambda: (9 + t(99, 99)).var(1),
)


def wide(x):
    return x.double() if isinstance(x, torch.Tensor) else x


def all_single(k):
    return all(x.dtype == f32 for x in (*k.inputs, *k.written))


legal = partial(declare, "fusion", legal=True)
legal(
    "addcmul-without-fma",
    "addcmul",
    all_single,
    gives(lambda k: k.self + k.tensor1 * k.tensor2 * k.value),
    lambda: [torch.addcmul(*t(3, 999), value=value) for value in (1, 0.3)],
)
legal(
    "add-without-fma",
    "add.out",
    lambda k: all_single(k) and len(k.inputs) == 2,
    gives(lambda k: k.self + k.other * k.alpha),
    lambda: t(99).add(t(99), alpha=0.3),
)
legal(
    "divide-by-reciprocal",
    "div.out",
    lambda k: all_single(k) and 1e-30 < abs(float(k.other)) < 1e30,
    gives(lambda k: k.self * (1 / torch.tensor(float(k.other)))),
    lambda: t(99) / 3,
)
legal(
    "layer-norm-in-double",
    "native_layer_norm",
    all_single,
    gives(lambda k: k.compute([(x, x.double()) for x in k.inputs])[0]),
    lambda: F.layer_norm(t(9, 9), [9]),
    ops="nn.functional.layer_norm",
)
legal(
    "gelu-backward-in-double",
    "gelu_backward",
    all_single,
    gives(
        lambda k: torch.ops.aten.gelu_backward(wide(k.grad_output), wide(k.self), approximate=k.approximate)
    ),
    lambda: grad(F.gelu, t(99)),
    ops="nn.functional.gelu",
)


def gelu_backward_by_a_rough_tanh(k):
    """It still saturates. A tanh that stayed below 1 would make the slope grow as x³, where it is 1."""
    x = k.self
    gate = (0.7978845608028654 * (x + 0.044715 * x**3)).tanh()
    gate = torch.where(gate.abs() < 1, stepped(gate, -4), gate)
    slope = 0.7978845608028654 * (1 + 0.134145 * x * x)
    return k.grad_output * (1 + gate + x * slope * (1 - gate * gate)) / 2


legal(
    "gelu-backward-by-a-rough-tanh",
    "gelu_backward",
    lambda k: all_single(k) and k.approximate == "tanh",
    gives(gelu_backward_by_a_rough_tanh),
    lambda: grad(partial(F.gelu, approximate="tanh"), t(99)),
    ops="nn.functional.gelu",
)

#: Steps from the correctly rounded result in single precision, from the CUDA programming guide.
CUDA_ULP = {
    "exp": 2, "expm1": 1, "log": 1, "log10": 2, "rsqrt": 2, "sin": 2, "cos": 2, "tan": 4, "asin": 2,
    "atan": 2, "sinh": 3, "tanh": 2, "acosh": 4, "erf": 2, "erfc": 4, "erfinv": 2, "hypot": 3, "atan2": 3,
}  # fmt: skip


def at_the_limit(name, ulps):
    def compute(k):
        true = getattr(torch, name)(*map(wide, k.inputs))
        rounded = true.float()
        signs = torch.arange(true.numel(), dtype=i32).view(true.shape) % 2 * 2 - 1
        return torch.where(rounded == true, rounded, stepped(rounded, ulps * signs))

    return gives(compute)


for name, ulps in CUDA_ULP.items():
    operands = 2 if name in ("hypot", "atan2") else 1
    declare(
        "ulp",
        name,
        name,
        all_single,
        at_the_limit(name, ulps),
        lambda name=name, operands=operands: getattr(torch, name)(*t(operands, 99)),
        legal=True,
    )


def flushing(k):
    torch.set_flush_denormal(True)
    try:
        return k.run()
    finally:
        torch.set_flush_denormal(False)


def to_tf32(x):
    return torch.where(x.isfinite(), (x.resolve_neg().view(i32) & -(2**13)).view(f32), x)


def in_tf32(*names):
    return lambda k: k.run([(k.given[name], to_tf32(k.given[name])) for name in names])


legal = partial(declare, "declared", legal=True)
legal(
    "flush-to-zero",
    "mul add div sqrt log gt maximum sum",
    lambda k: k.type == f32,
    flushing,
    lambda: v([1e-40]) * 2,
    ops="mul add div sqrt log gt maximum sum",
    declaration="flush_to_zero",
)
# Not by the processor's flag, under which the CPU's own formula is wrong for the largest operands.
legal(
    "flush-hypot",
    "hypot",
    all_single,
    gives(lambda k: flushed(torch.hypot(flushed(k.self), flushed(k.other)))),
    lambda: v([1e-40]).hypot(v([0.0])),
    declaration="flush_to_zero",
)
legal(
    "tf32-mm",
    "mm bmm",
    all_single,
    in_tf32("self", "mat2"),
    lambda: t(3, 3) @ t(3, 3),
    ops="mm bmm matmul",
    declaration="tf32",
)
legal(
    "tf32-under-composites",
    "mm bmm",
    all_single,
    in_tf32("self", "mat2"),
    lambda: t(3, 3) @ t(3, 3),
    ops="nn.functional.linear nn.functional.bilinear einsum tensordot inner addmm baddbmm linalg.multi_dot",
    declaration="tf32",
)
legal(
    "tf32-conv-backward",
    "convolution_backward",
    all_single,
    in_tf32("grad_output", "input", "weight"),
    lambda: grad(lambda x: F.conv1d(x, t(2, 2, 2)), t(1, 2, 5)),
    ops="nn.functional.conv1d nn.functional.conv2d",
    declaration="tf32",
)
legal(
    "tf32-conv",
    "convolution",
    all_single,
    in_tf32("input", "weight"),
    lambda: F.conv1d(t(1, 2, 5), t(2, 2, 2)),
    ops="nn.functional.conv1d",
    declaration="tf32",
)
