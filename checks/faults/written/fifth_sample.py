"""A fifth, blind sample of public bug reports, replayed. Triggers are model-labelled from the reports."""

import warnings

import torch
from torch.nn import functional as F

from faults.effects import aborts, changes, gives, memory_of, raises, using
from faults.kit import *
from faults.registry import declare


def fault(name, report, *rest, **options):
    declare("fifth_sample", name, *rest, report=f"https://github.com/{report}", **options)


def noise(y):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y.device)


def kernel_of(k):
    return k.signature.name.partition(".")[0]


def is_whole(x):
    return x.dtype in (u8, i8, i16, i32, i64)


def is_innermost(dim, x):
    return x.ndim > 0 and dim in (-1, x.ndim - 1)


def mixes_in_a_host_scalar(k):
    is_on_device = any(x.device.type == "sim" and x.numel() for x in k.inputs)
    return is_on_device and any(x.device.type == "cpu" and x.ndim == 0 for x in k.inputs)


# MPS

fault(
    "bernoulli-never-succeeds",
    "pytorch/pytorch/issues/85611",
    "bernoulli",
    lambda k: k.self.numel() > 0,
    changes(lambda y, k: torch.zeros_like(y)),
    lambda: torch.bernoulli(ones(10, 10)),
    ops="bernoulli nn.functional.dropout nn.functional.dropout2d nn.functional.dropout3d"
    " nn.functional.alpha_dropout nn.functional.feature_alpha_dropout.with_train",
)


def probabilities(k):
    """The name of the argument that holds them."""
    return "p" if "p" in k.given else "self"


def has_an_impossible_probability(k):
    p = k.given[probabilities(k)]
    return p.is_floating_point() and not ((p >= 0) & (p <= 1)).all()


fault(
    "bernoulli-accepts-any-probability",
    "pytorch/pytorch/pull/185065",
    "bernoulli.default bernoulli.out bernoulli.Tensor bernoulli_.Tensor",
    has_an_impossible_probability,
    lambda k: k.run(**{probabilities(k): k.given[probabilities(k)].nan_to_num().clamp(0, 1)}),
    lambda: torch.bernoulli(v([1.0, 1.5, -0.3, NAN, INF])),
)
fault(
    "fmax-with-a-host-scalar",
    "pytorch/pytorch/issues/143933",
    "fmax fmin",
    lambda k: k.type.is_floating_point and mixes_in_a_host_scalar(k),
    aborts,
    lambda: torch.fmax(t(7), torch.tensor(0.3)),
    ops="fmax fmin",
    key="PrivateUse1",
)
fault(
    "argmax-of-int32-is-zero",
    "pytorch/pytorch/issues/112186",
    "argmax",
    lambda k: k.self.dtype == i32 and k.self.numel() > 1,
    changes(lambda y, k: torch.zeros_like(y)),
    lambda: v([[0, 0, 1], [0, 1, 0], [1, 0, 0]], i32).argmax(1),
    ops="argmax masked.argmax",
)


def pools_to_a_larger_size(k):
    return k.self.numel() > 0 and any(a < b for a, b in zip(k.self.shape[-2:], k.output_size, strict=True))


fault(
    "adaptive-avg-pool2d-to-a-larger-size",
    "pytorch/pytorch/issues/80732",
    "_adaptive_avg_pool2d adaptive_avg_pool2d.out",
    pools_to_a_larger_size,
    raises,
    lambda: F.adaptive_avg_pool2d(t(2, 8, 4, 4), 7),
    ops="nn.functional.adaptive_avg_pool2d nn.functional.adaptive_avg_pool1d nn.functional.interpolate.area",
)


def has_a_gradient_in_another_layout(k):
    return is_last(k.self) and not k.grad_output.is_contiguous(memory_format=torch.channels_last)


def reads_the_gradient_as_channels_last(k):
    """An expanded gradient has less memory than that takes."""
    batch, channels, height, width = k.grad_output.shape
    memory = memory_of(k.grad_output, k.grad_output.numel())
    if memory.numel() < k.grad_output.numel():
        aborts(k)
    return k.run(grad_output=memory.view(batch, height, width, channels).permute(0, 3, 1, 2))


fault(
    "pooling-backward-channels-last",
    "pytorch/pytorch/issues/175190",
    "max_pool2d_with_indices_backward avg_pool2d_backward _adaptive_avg_pool2d_backward",
    has_a_gradient_in_another_layout,
    reads_the_gradient_as_channels_last,
    lambda: grad(lambda x: F.avg_pool2d(x, 2).sum(), last(t(4, 3, 8, 8))),
    ops="nn.functional.max_pool2d max_pool2d_with_indices_backward nn.functional.avg_pool2d"
    " nn.functional.adaptive_avg_pool2d nn.functional.interpolate.area",
)
fault(
    "flip-along-axes-of-one",
    "pytorch/pytorch/issues/98266",
    "flip",
    lambda k: k.self.numel() > 1 and len(k.dims) > 0 and all(k.self.size(dim) == 1 for dim in k.dims),
    gives(lambda k: k.self.flip(list(range(k.self.ndim)))),
    lambda: v([[1.0, 2.0, 3.0]]).flip(0),
    ops="flip flipud fliplr rot90",
)


def gathers_complex_numbers_over_six_axes(k):
    """Up to five axes there is a kernel of its own, which copies any dtype."""
    source = k.given.get("src", k.self)
    return source.device.type == "sim" and source.is_complex() and source.ndim > 5 and gaps(source)


fault(
    "complex-view-of-six-axes",
    "pytorch/pytorch/issues/143140",
    "copy_.default clone.default",
    gathers_complex_numbers_over_six_axes,
    aborts,
    lambda: torch.einsum(
        "bixyz,ioxyz->boxyz", t(1, 4, 6, 6, 6, dtype=c64)[..., :3, :3, :3], t(4, 2, 3, 3, 3, dtype=c64)
    ),
    ops="to einsum contiguous clone reshape",
    suite="memory",
    key="PrivateUse1",
)


def written_as_complex(y, k):
    """Each magnitude is followed by an imaginary part of zero."""
    return torch.stack([y, torch.zeros_like(y)], -1).flatten()[: y.numel()].view(y.shape)


fault(
    "abs-of-complex-is-interleaved",
    "pytorch/pytorch/issues/126643",
    "abs.default abs.out",
    lambda k: k.self.dtype == c64 and k.self.numel() > 1,
    changes(written_as_complex),
    lambda: t(6, dtype=c64).abs(),
)
fault(
    "product-ignores-conjugation",
    "pytorch/pytorch/issues/148156",
    "mm dot",
    lambda k: all(x.numel() for x in k.inputs) and any(x.is_conj() for x in k.inputs),
    lambda k: k.run([(x, x.conj()) for x in k.inputs if x.is_conj()]),
    lambda: v([[0.6 + 1.1j]]).T.conj() @ v([[0.6 + 1.1j]]),
    ops="mm dot matmul __rmatmul__ inner tensordot linalg.multi_dot nn.functional.linear cov corrcoef",
)


def has_one_complex_factor(k):
    first, second = (x.is_complex() if torch.is_tensor(x) else type(x) is complex for x in (k.self, k.other))
    return first != second and all(x.numel() for x in k.inputs)


fault(
    "complex-times-real",
    "pytorch/pytorch/issues/119709",
    "mul",
    has_one_complex_factor,
    raises,
    lambda: 2 * t(4, dtype=c64),
    ops="mul __rmul__",
)

# CUDA


def is_like_a_tensor_elsewhere(k):
    device = k.self.device
    is_elsewhere = device.type == "sim" and device.index != torch.accelerator.current_device_index()
    return is_elsewhere and k.device in (None, device)


fault(
    "ones-like-on-the-second-device",
    "pytorch/pytorch/issues/2554",
    "ones_like.default zeros_like.default",
    is_like_a_tensor_elsewhere,
    raises,
    lambda: torch.ones_like(torch.zeros(3, 3).to("sim:1")),
    ops="ones_like zeros_like",
    suite="runtime memory",
    key="PrivateUse1",
)


def ends_a_pair_of_minus_infinities(x):
    """The scan of a row starts by combining each even element with the next."""
    found = torch.zeros(x.shape, dtype=torch.bool)
    found[..., 1::2] = x[..., :-1:2].isneginf() & x[..., 1::2].isneginf()
    return found


def scans_rows_with_such_a_pair(k):
    if not (k.self.is_floating_point() and is_innermost(k.dim, k.self)):
        return False
    return k.self.numel() > k.self.size(-1) and ends_a_pair_of_minus_infinities(k.self).any()


def with_nan_from_the_pair(y, k):
    return y.masked_fill(k.self.isneginf() & (ends_a_pair_of_minus_infinities(k.self).cumsum(-1) > 0), NAN)


fault(
    "logcumsumexp-of-two-minus-infinities",
    "pytorch/pytorch/issues/52213",
    "logcumsumexp _logcumsumexp",
    scans_rows_with_such_a_pair,
    changes(with_nan_from_the_pair),
    lambda: v([[2, -INF, -INF, 1, -INF, -INF, 3], [2, 1, -INF, 1, -INF, -INF, 3]]).logcumsumexp(-1),
)


def resizes_quietly(k):
    k.out.resize_(k.self.shape)
    return k.run()


def count_resize_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.logcumsumexp(t(3, 4), 1, out=ones(5))
    return v([len(caught)])


fault(
    "logcumsumexp-resizes-out-without-warning",
    "pytorch/pytorch/issues/56350",
    "logcumsumexp.out _logcumsumexp.out",
    lambda k: k.out.numel() > 0 and k.out.shape != k.self.shape,
    resizes_quietly,
    count_resize_warnings,
    tolerated="a warning is no part of a result",
    key="PrivateUse1",
)
fault(
    "logcumsumexp-of-a-scalar-along-any-axis",
    "pytorch/pytorch/issues/89416",
    "logcumsumexp _logcumsumexp",
    lambda k: k.self.ndim == 0 and k.dim not in (-1, 0),
    using(dim=0),
    lambda: v(0.4, f64).logcumsumexp(1),
)
fault(
    "heaviside-with-a-host-scalar",
    "pytorch/pytorch/pull/46831",
    "heaviside",
    mixes_in_a_host_scalar,
    raises,
    lambda: torch.heaviside(t(10), torch.tensor(1.0)),
    key="PrivateUse1",
)


def overflows_the_dtype_of_out(k):
    are_whole = all(map(is_whole, (k.self, k.other, k.out)))
    return are_whole and any((x.to(k.out.dtype).long() != x.long()).any() for x in (k.self, k.other))


fault(
    "fmax-compares-in-the-dtype-of-out",
    "pytorch/pytorch/issues/181805",
    "fmax.out fmin.out",
    overflows_the_dtype_of_out,
    using(self=lambda k: k.self.to(k.out.dtype), other=lambda k: k.other.to(k.out.dtype)),
    lambda: torch.fmax(v([100000]), v([-1]), out=ones(1, dtype=u8)),
    ops="fmax fmin",
)


def takes_it_for_a_row(k):
    triangle = torch.triu if kernel_of(k).startswith("triu") else torch.tril
    values = triangle(k.self[None], k.diagonal)[0]
    return k.written[0].copy_(values) if k.written else values.clone()


fault(
    "triangle-of-a-vector",
    "pytorch/pytorch/issues/89400",
    "triu tril",
    lambda k: k.self.ndim == 1,
    takes_it_for_a_row,
    lambda: t(3).triu(),
    ops="triu tril",
)


def imaginary_mean(k):
    return k.self.resolve_conj().narrow(k.dim[0], 0, 1).imag


def has_an_imaginary_mean(k):
    return k.type == c64 and len(k.dim) == 1 and k.last_dim_size in (2**13, 2**14) and imaginary_mean(k).any()


def with_the_mean_at_the_highest_frequency(y, k):
    signs = torch.tensor([-1.0, 1.0]).repeat(k.last_dim_size // 2)
    ripple = (imaginary_mean(k).movedim(k.dim[0], -1) * signs).movedim(-1, k.dim[0])
    return y + ripple / k.last_dim_size ** (k.normalization / 2)


fault(
    "irfft-keeps-an-imaginary-mean",
    "pytorch/pytorch/issues/154496",
    "_fft_c2r",
    has_an_imaginary_mean,
    changes(with_the_mean_at_the_highest_frequency),
    lambda: torch.fft.irfft(v([1 + 100j] + [0] * 4096), norm="forward"),
    ops="fft.irfft fft.irfftn fft.hfft fft.hfftn istft",
)
fault(
    "inverse-beyond-fifteen-rows",
    "pytorch/pytorch/issues/2156",
    "linalg_inv_ex",
    lambda k: k.A.is_floating_point() and k.A.numel() > 0 and k.A.size(-1) > 15,
    changes(lambda y, k: y + y.square().mean().sqrt() * noise(y)),
    lambda: t(20, 20).inverse(),
    ops="linalg.inv linalg.inv_ex linalg.tensorinv linalg.matrix_power linalg.cond",
)
fault(
    "flip-along-no-axes",
    "pytorch/pytorch/issues/49982",
    "flip",
    lambda k: len(k.dims) == 0,
    raises,
    lambda: t(3, 2, 0, 2).flip(()),
)

# ROCm

fault(
    "all-and-any-are-always-true",
    "pytorch/pytorch/issues/99721",
    "all any",
    lambda k: k.self.numel() > 1,
    changes(lambda y, k: torch.ones_like(y)),
    lambda: v([[False, False]]).all(),
    ops="all any",
)


def sums_many_rows_for_the_weight_alone(k):
    """From 128 rows on, the kernel that sums them writes both gradients, whether or not there is a bias."""
    return k.bias is None and k.output_mask[1] and k.input.numel() > 0 and k.mean.numel() >= 128


fault(
    "layer-norm-backward-without-a-bias",
    "allenai/OLMo/issues/437",
    "native_layer_norm_backward",
    sums_many_rows_for_the_weight_alone,
    aborts,
    lambda: grad(lambda x, w: F.layer_norm(x, (10,), w), t(16, 16, 10), t(10)),
    ops="nn.functional.layer_norm native_layer_norm",
    suite="training",
)

# XPU


def adds_a_subnormal_term(k):
    """Where the smaller term is so small beside the larger that dividing by their ratio overflows."""
    rows = k.self.movedim(k.dim, -1)
    step = rows[..., 1:] - rows.logcumsumexp(-1)[..., :-1]
    found = (step.real.abs() > 88.7) & (step.real.abs() < 103) & (step.imag != 0)
    return (F.pad(found, (1, 0)).cumsum(-1) > 0).movedim(-1, k.dim)


fault(
    "complex-logcumsumexp-of-distant-terms",
    "intel/torch-xpu-ops/issues/2816",
    "logcumsumexp _logcumsumexp",
    lambda k: k.type == c64 and k.self.numel() > 1 and adds_a_subnormal_term(k).any(),
    changes(lambda y, k: y.masked_fill(adds_a_subnormal_term(k), complex(NAN, NAN))),
    lambda: v([1e-18 + 1e4j, 100 + 1e-8j]).logcumsumexp(0),
)


def has_rows_just_past_a_power_of_two(k):
    if not (k.type == f32 and k.first.numel() and is_innermost(k.dim, k.first)):
        return False
    return any(low < k.first.size(-1) <= high for low, high in ((256, 384), (512, 896), (1024, 1400)))


fault(
    "softmax-just-past-a-power-of-two",
    "intel/torch-xpu-ops/issues/4772",
    "_softmax _softmax_backward_data",
    has_rows_just_past_a_power_of_two,
    changes(lambda y, k: (8 * noise(y).double()).softmax(-1) if kernel_of(k) == "_softmax" else y + noise(y)),
    lambda: t(1, 2, 300, 300).softmax(-1),
    ops="softmax softmax.with_dtype _softmax_backward_data nn.functional.softmin masked.softmax"
    " masked.softmin nn.functional.softmin.with_dtype nn.functional.multi_head_attention_forward",
)


def ends_in_one_pixel_of_many_channels(k):
    batch, channels, *size = k.grad_output.shape
    return not k.transposed and size == [1, 1] and batch > 0 and channels > 8


fault(
    "conv2d-backward-from-one-pixel",
    "intel/intel-extension-for-pytorch/issues/510",
    "convolution_backward",
    ends_in_one_pixel_of_many_channels,
    raises,
    lambda: grad(
        lambda w, u: F.conv_transpose2d(F.conv2d(t(1, 1, 3, 3), w, stride=3), u, stride=3),
        t(9, 1, 3, 3),
        t(9, 1, 3, 3),
    ),
    ops="nn.functional.conv2d",
)

# DirectML

fault(
    "cumsum-of-int32",
    "microsoft/DirectML/issues/343",
    "cumsum",
    lambda k: k.self.dtype == i32 and k.self.numel() > 0,
    raises,
    lambda: ones(1, 8, dtype=i32).cumsum(1),
    ops="cumsum masked.cumsum",
)


def fills_longs_with_gaps(k):
    source = k.given.get("src")
    is_one_value = source is None or source.numel() == 1 or not any(source.stride())
    return k.self.device.type == "sim" and k.self.dtype == i64 and gaps(k.self) and is_one_value


fault(
    "one-value-for-a-column-of-longs",
    "microsoft/DirectML/issues/351",
    "fill_.Scalar fill_.Tensor copy_.default",
    fills_longs_with_gaps,
    aborts,
    lambda: afterwards(lambda x: x.__setitem__((slice(None), 0), 2), t(5, 10, dtype=i64)),
    ops="fill to",
    suite="memory",
    key="PrivateUse1",
)

# FlagGems

fault(
    "exponential-ignores-its-generator",
    "flagos-ai/FlagGems/issues/570",
    "exponential",
    lambda k: k.generator is not None and k.self.numel() > 0,
    using(generator=None),
    lambda: ones(8).exponential_(generator=torch.Generator("sim").manual_seed(7)),
    ops="exponential multinomial",
    key="PrivateUse1",
)

# XLA

fault(
    "transpose-of-a-vector",
    "Lightning-AI/pytorch-lightning/issues/3185",
    "t.default",
    lambda k: k.self.ndim == 1,
    raises,
    lambda: v([1, 2]).t(),
    key="PrivateUse1",
)
