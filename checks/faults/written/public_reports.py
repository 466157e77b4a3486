"""Public reports of bugs in real backends, replayed. The triggers are model-labelled from the reports."""

from functools import partial
from itertools import count

import torch
from torch import nn
from torch.nn import functional as F

from faults.effects import aborts, as_dense, changes, gives, overwrites, raises, reads, using, zeroed
from faults.kit import *
from faults.registry import declare

_calls = count()


def fault(name, report, *rest, **options):
    declare("public_reports", name, *rest, report=f"https://github.com/{report}", **options)


def noise(y, seed=0):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(seed)).to(y.device)


garbage = overwrites(lambda y, k: 100 * noise(y))
all_nan = overwrites(lambda y, k: torch.full_like(y, NAN))
attend = F.scaled_dot_product_attention


def attention(name, report, *rest):
    fault(
        name, report, "scaled_dot_product_attention", *rest, ops="nn.functional.scaled_dot_product_attention"
    )


def decodes_from_many_keys(k):
    sizes = k.query.size(-2) <= 8 and k.key.size(-2) >= 1024 and k.query.size(-1) in (64, 96, 128)
    has_float_mask = k.attn_mask is not None and k.attn_mask.is_floating_point()
    return k.type in HALVES and sizes and not k.is_causal and not has_float_mask


def shares_heads(x):
    return x.size(-3) > 1 and x.stride(-3) == 0


def one_key_past_a_tile(k):
    shared = shares_heads(k.key) and shares_heads(k.value)
    return k.type == bf16 and k.attn_mask is not None and shared and k.key.size(-2) % 32 == 1


attention(
    "attention-decoding-from-many-keys",
    "pytorch/pytorch/issues/174861",
    decodes_from_many_keys,
    garbage,
    lambda: attend(t(1, 2, 1, 64, dtype=f16), *t(2, 1, 2, 1024, 64, dtype=f16)),
)
attention(
    "attention-value-width",
    "pytorch/pytorch/pull/176843",
    lambda k: k.value.size(-1) != k.query.size(-1),
    lambda k: F.pad(k.run(), (0, k.query.size(-1) - k.value.size(-1))),
    lambda: attend(*t(2, 1, 2, 3, 8), t(1, 2, 3, 4)),
)
attention(
    "attention-value-with-gaps",
    "ROCm/pytorch/issues/3230",
    lambda k: (
        k.type in HALVES
        and not gaps(k.query)
        and not gaps(k.key)
        and gaps(k.value)
        and k.value.stride(-1) == 1
    ),
    reads("value", as_dense),
    lambda: attend(*t(2, 1, 2, 3, 8, dtype=bf16), t(1, 3, 2, 8, dtype=bf16).transpose(1, 2)),
)
attention(
    "attention-shared-heads-one-key-past-a-tile",
    "pytorch/pytorch/issues/191937",
    one_key_past_a_tile,
    overwrites(lambda y, k: y + 20 * noise(y).tanh()),
    lambda: attend(
        t(1, 4, 3, 8, dtype=bf16), *t(2, 1, 1, 33, 8, dtype=bf16).expand(2, 1, 4, 33, 8), t(3, 33, dtype=bf16)
    ),
)
attention(
    "attention-nan-query",
    "pytorch/pytorch/issues/141128",
    lambda k: k.query.isnan().any(),
    overwrites(lambda y, k: torch.where(k.query.isnan().any(-1, True), 0, y)),
    lambda: attend(v([[[[NAN, 1], [1, 2]]]]), *t(2, 1, 1, 3, 2)),
)


def linear(name, report, *rest):
    fault(name, report, "linear.default linear.out", *rest, ops="nn.functional.linear")


linear(
    "linear-16-bit-batched-without-bias",
    "pytorch/pytorch/issues/180776",
    lambda k: k.type in HALVES and k.input.ndim >= 3 and k.bias is None and k.input.size(-1) >= 315,
    overwrites(lambda y, k: 100 * noise(y, next(_calls))),
    lambda: F.linear(t(2, 3, 315, dtype=f16), t(4, 315, dtype=f16)),
)
linear(
    "linear-many-features",
    "pytorch/pytorch/issues/178697",
    lambda k: k.type == f32 and k.input.size(-1) >= 256,
    overwrites(lambda y, k: y + 60 + 30 * noise(y).tanh()),
    lambda: F.linear(t(2, 256), t(4, 256)),
)
linear(
    "linear-one-row-drops-bias",
    "pytorch/pytorch/issues/188438",
    lambda k: k.bias is not None and k.input.ndim >= 3 and k.input.size(-2) == 1,
    using(bias=None),
    lambda: F.linear(t(2, 1, 5), t(4, 5), t(4)),
)
linear(
    "linear-weight-with-gaps",
    "pytorch/pytorch/pull/162779",
    lambda k: gaps(k.weight),
    reads("weight", as_dense),
    lambda: F.linear(t(2, 5), t(5, 4).t()),
)
linear(
    "linear-batch-wraps",
    "pytorch/pytorch/issues/189495",
    lambda k: k.type == f32 and k.bias is not None and k.input.ndim >= 3 and k.input.size(-3) > 2**16,
    overwrites(lambda y, k: y.index_select(-3, torch.arange(y.size(-3), device=y.device) % 2**16)),
    lambda: F.linear(t(2**16 + 1, 2, 2), t(2, 2), t(2)),
)

fault(
    "mm-reads-past-long-rows",
    "pytorch/pytorch/issues/193487",
    "mm",
    lambda k: k.self.size(1) > 32768 and min(k.self.size(0), k.mat2.size(1)) >= 16,
    # What follows a row in memory is the next row.
    changes(lambda y, k: y + k.self[:, :256].roll(-1, 0) @ k.mat2[:256]),
    lambda: t(16, 32769) @ t(32769, 16),
)
fault(
    "mm-double-in-single",
    "microsoft/DirectML/issues/398",
    "mm",
    lambda k: k.type == f64,
    gives(lambda k: k.self.float() @ k.mat2.float()),
    lambda: t(3, 4, dtype=f64) @ t(4, 5, dtype=f64),
)
fault(
    "int-mm-transposed-right",
    "pytorch/pytorch/issues/107671",
    "_int_mm",
    lambda k: not gaps(k.self) and k.self.size(0) > 16 and gaps(k.mat2) and not gaps(k.mat2.t()),
    reads("mat2", as_dense),
    lambda: torch._int_mm(t(17, 8, dtype=i8), t(16, 8, dtype=i8).t()),
    ops="*_int_mm*",
)


def scaled_product():
    a, b = t(2, 16, 16).to(torch.float8_e4m3fn)
    return torch._scaled_mm(a, b.t(), v(1.0), v(1.0), scale_result=v(0.5), out_dtype=a.dtype).float()


fault(
    "scaled-mm-ignores-result-scale",
    "pytorch/pytorch/issues/190449",
    "_scaled_mm",
    lambda k: k.scale_result is not None and (k.out_dtype or k.self.dtype).itemsize == 1,
    using(scale_result=None),
    scaled_product,
    ops="torch._scaled_mm",
)


def is_elsewhere(k):
    return any(x.device.type == "sim" and x.device.index != torch.sim.current_device() for x in k.inputs)


def is_conv2d(k):
    return k.input.ndim == 4 and not k.transposed


def is_channel_slice(x):
    _, channels, height, width = x.shape
    pixel = x.stride(3)
    wanted = (height * width * pixel, 1, width * pixel, pixel)
    fits = all(size == 1 or a == b for size, a, b in zip(x.shape, x.stride(), wanted, strict=True))
    return fits and pixel > channels and gaps(x) and not is_last(x)


fault(
    "convolution-on-another-device",
    "pytorch/pytorch/issues/153022",
    "convolution.default",
    is_elsewhere,
    all_nan,
    lambda: F.conv2d(t(1, 2, 4, 4).to("sim:1"), t(2, 2, 2, 2).to("sim:1")),
    ops="nn.functional.conv2d nn.functional.conv1d nn.functional.conv3d",
    suite="runtime",
    key="PrivateUse1",
)
fault(
    "conv2d-weight-with-gaps",
    "pytorch/pytorch/issues/192212",
    "convolution",
    lambda k: is_conv2d(k) and gaps(k.weight) and not is_last(k.weight),
    reads("weight", as_dense),
    lambda: F.conv2d(t(1, 2, 5, 5), transposed(t(2, 2, 3, 3))),
    ops="nn.functional.conv2d",
)
fault(
    "conv2d-channel-slice",
    "pytorch/pytorch/issues/180984",
    "convolution",
    lambda k: is_conv2d(k) and is_channel_slice(k.input),
    reads("input", lambda x: as_dense(x.movedim(1, -1)).movedim(-1, 1)),
    lambda: F.conv2d(last(t(1, 4, 5, 5))[:, :2], t(2, 2, 3, 3)),
    ops="nn.functional.conv2d",
)
fault(
    "grid-sample-channels-last",
    "pytorch/pytorch/issues/174339",
    "grid_sampler_2d",
    lambda k: is_last(k.input),
    reads("input", as_dense),
    lambda: F.grid_sample(last(t(1, 3, 4, 4)), t(1, 3, 3, 2).tanh(), align_corners=False),
    ops="nn.functional.grid_sample grid_sampler_2d",
)
fault(
    "grid-sample-3d-strided-grid",
    "pytorch/pytorch/issues/171602",
    "grid_sampler_3d",
    lambda k: k.grid.stride(-1) != 1,
    reads("grid", as_dense),
    lambda: F.grid_sample(t(1, 2, 3, 3, 3), strided(t(1, 2, 2, 2, 3).tanh()), align_corners=False),
    ops="nn.functional.grid_sample grid_sampler_3d",
)
fault(
    "linear-interpolation-of-one-point",
    "pytorch/pytorch/issues/144245",
    "upsample_linear1d",
    lambda k: k.self.size(-1) == 1 and k.align_corners,
    all_nan,
    lambda: F.interpolate(t(1, 2, 1), 4, mode="linear", align_corners=True),
    ops="nn.functional.interpolate.linear",
)


def affine(x, k, shape):
    x = x if k.weight is None else x * k.weight.reshape(shape)
    return x if k.bias is None else x + k.bias.reshape(shape)


def with_neighbouring_channels(k):
    """Each group's statistics run on to the next power of two of channels."""
    own = k.C // k.group * k.HxW
    seen = 2 ** (k.C // k.group).bit_length() * k.HxW
    x = k.input.double().flatten()
    variance, mean = torch.var_mean(
        F.pad(x, (0, seen - own)).unfold(0, seen, own), 1, correction=0, keepdim=True
    )
    scale = (variance + k.eps).rsqrt()
    y = affine(((x.view(-1, own) - mean) * scale).view(k.N, k.C, k.HxW), k, (-1, 1))
    result = k.run()
    for output, values in zip(result, (y, mean, scale), strict=True):
        output.copy_(values.view(output.shape))
    return result


def parameter_gradients(change):
    def effect(k):
        result = k.run()
        for gradient, wanted in zip(result[1:], k.output_mask[1:], strict=True):
            if wanted:
                gradient.copy_(change(gradient))
        return result

    return effect


def rows(k):
    return k.input.flatten(-len(k.normalized_shape)).to(torch.promote_types(k.type, f32))


def by_mean_of_squares(k):
    x = rows(k)
    mean = x.mean(-1, True)
    y = (x - mean) * (x.square().mean(-1, True) - mean.square() + k.eps).rsqrt()
    return affine(y, k, (-1,)).reshape(k.input.shape)


fault(
    "group-norm-channels-no-power-of-two",
    "flagos-ai/FlagGems/issues/4984",
    "native_group_norm",
    lambda k: (k.C // k.group).bit_count() > 1,
    with_neighbouring_channels,
    lambda: F.group_norm(t(2, 6, 4), 2),
    ops="nn.functional.group_norm native_group_norm",
)
fault(
    "group-norm-backward-large-batch",
    "pytorch/pytorch/pull/178872",
    "native_group_norm_backward",
    lambda k: k.N > 128 and any(k.output_mask[1:]),
    parameter_gradients(lambda gradient: gradient + gradient.roll(1)),
    lambda: grad(lambda x, w, b: F.group_norm(x, 2, w, b), t(129, 4, 3), t(4), t(4)),
    ops="nn.functional.group_norm native_group_norm",
)
fault(
    "layer-norm-large-mean",
    "pytorch/pytorch/issues/141642",
    "native_layer_norm",
    lambda k: (rows(k).mean(-1).abs() > 100 * rows(k).std(-1)).any(),
    gives(by_mean_of_squares),
    lambda: F.layer_norm(1e4 + t(3, 16), [16]),
    ops="nn.functional.layer_norm native_layer_norm",
)
fault(
    "layer-norm-backward-many-rows",
    "pytorch/pytorch/issues/183861",
    "native_layer_norm_backward",
    lambda k: k.mean.numel() >= 128 and any(k.output_mask[1:]),
    parameter_gradients(lambda gradient: zeroed(gradient, gradient.numel() // 2)),
    lambda: grad(lambda x, w, b: F.layer_norm(x, [8], w, b), t(128, 8), t(8), t(8)),
    ops="nn.functional.layer_norm native_layer_norm",
)


def loses_rows(k):
    found = k.run()
    return found.resize_(len(found) // 2, found.size(1)).copy_(k.self.nonzero()[: len(found)])


def has_no_candidate(k):
    return k.self.isnan().all(k.dim, True) | k.self.isneginf().all(k.dim, True)


fault(
    "nonzero-loses-rows",
    "intel/torch-xpu-ops/issues/4396",
    "nonzero",
    lambda k: k.self.any(),
    loses_rows,
    lambda: t(3, 4).nonzero(),
)
fault(
    "topk-many-rows-without-a-candidate",
    "intel/torch-xpu-ops/issues/4839",
    "topk",
    lambda k: k.k <= 8 and k.self.numel() // k.self.size(k.dim) >= 320 and has_no_candidate(k).any(),
    changes(lambda y, k: torch.where(has_no_candidate(k), -1, y), 1),
    lambda: t(320, 16).index_fill(0, v([7]), -INF).topk(4),
)
fault(
    "topk-long-rows",
    "intel/torch-xpu-ops/issues/4898",
    "topk",
    lambda k: k.self.size(k.dim) >= 4096 and k.k <= 256,
    raises,
    lambda: t(4096).topk(5),
)
fault(
    "count-nonzero-of-everything",
    "pytorch/pytorch/issues/170166",
    "count_nonzero",
    lambda k: k.dim in (None, []),
    raises,
    lambda: t(3, 4).count_nonzero(),
)
fault(
    "sum-of-bytes",
    "MooreThreads/torch_musa/issues/86",
    "sum",
    lambda k: k.self.dtype == u8,
    raises,
    lambda: t(5, dtype=u8).sum(),
)
fault(
    "embedding-bag-negative-maximum",
    "pytorch/xla/issues/7588",
    "_embedding_bag_forward_only",  # which PyTorch calls when the weight needs no gradient
    lambda k: k.mode == 2,
    changes(lambda y, k: y.clamp(min=0)),
    lambda: F.embedding_bag(ix(4, 2, 2), -t(4, 3).abs(), mode="max"),
    ops="nn.functional.embedding_bag",
)
fault(
    "multinomial-many-classes",
    "pytorch/pytorch/issues/178579",
    "multinomial",
    lambda k: k.replacement and k.num_samples > 1 and k.self.size(-1) > 16384,
    aborts,
    lambda: ones(16385).multinomial(2, replacement=True),
)
fault(
    "ldexp-on-another-device",
    "pytorch/pytorch/issues/189567",
    "ldexp",
    lambda k: not (k.other.is_floating_point() or k.other.is_complex()) and is_elsewhere(k),
    garbage,
    lambda: torch.ldexp(t(5).to("sim:1"), t(5, dtype=i32).to("sim:1")),
    ops="ldexp",
    suite="runtime",
    key="PrivateUse1",
)
fault(
    "lift-fresh-empty",
    "flagos-ai/FlagGems/issues/5953",
    "lift_fresh.default",
    lambda k: not k.self.numel(),
    aborts,
    lambda: torch.tensor([], device="sim"),
    ops="to",
    key="PrivateUse1",
)


def from_one_seed(k):
    """The simulated device's dropout may draw from the host's generator or its own."""
    with torch.random.fork_rng(range(torch.sim.device_count()), device_type="sim"):
        torch.manual_seed(0)
        return k.run()


def two_passes(dropout):
    module, x = nn.LSTM(3, 8, 2, dropout=dropout).to("sim"), t(4, 2, 3)
    return module(x)[0], module(x)[0]


def lstm(name, report, when, effect, dropout):
    fault(
        name,
        report,
        "lstm",
        lambda k: k.train and k.num_layers > 1 and when(k.dropout),
        effect,
        partial(two_passes, dropout),
        ops="*lstm*",
        suite="training random workloads",
        hints=("nn.LSTM", "lstm"),
    )


lstm("lstm-repeats-its-mask", "pytorch/pytorch/pull/185351", lambda p: 0 < p < 1, from_one_seed, 0.5)
lstm("lstm-drops-everything", "pytorch/pytorch/issues/190057", lambda p: p == 1, all_nan, 1.0)
