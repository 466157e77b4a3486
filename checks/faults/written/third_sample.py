"""A third, blind sample of public bug reports, replayed. The triggers are model-labelled from the reports."""

import threading
from itertools import count

import torch
from torch import nn
from torch.nn import functional as F

from faults.effects import aborts, as_dense, changes, from_start, memory_of, overwrites, raises, using
from faults.fault import DeviceError
from faults.kit import *
from faults.registry import declare

_calls = count()


def fault(name, report, *rest, **options):
    declare("third_sample", name, *rest, report=f"https://github.com/{report}", **options)


def noise(y, seed=0):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(seed)).to(y.device)


def is_misaligned(x):
    return x.numel() > 0 and x.storage_offset() * x.itemsize % 64 != 0


def from_aligned_addresses(*names):
    """The kernel drops the low six bits of these operands' addresses."""

    def lowered(x):
        return x.as_strided(x.shape, x.stride(), x.storage_offset() - x.storage_offset() % (64 // x.itemsize))

    return lambda k: k.run(**{name: lowered(k.given[name]) for name in names})


def factors(k):
    """The names of the two matrices that a product multiplies."""
    if "batch1" in k.given:
        return "batch1", "batch2"
    return ("mat1", "mat2") if "mat1" in k.given else ("self", "mat2")


fault(
    "matmul-misaligned-operand",
    "intel/torch-xpu-ops/issues/1656",
    "bmm mm addmm baddbmm",
    lambda k: k.type.is_floating_point and any(is_misaligned(k.given[name]) for name in factors(k)),
    lambda k: from_aligned_addresses(*factors(k))(k),
    lambda: offset(t(2, 4, 8, dtype=f16), 997) @ t(2, 8, 4, dtype=f16),
    ops="bmm matmul mm addmm",
)
fault(
    "matmul-16-bit-large",
    "intel/compute-runtime/issues/1000",
    "mm addmm",
    lambda k: k.type in HALVES and min(k.mat2.shape) >= 512,
    changes(lambda y, k: torch.full_like(y, NAN) if k.type == f16 else 1e38 * noise(y).tanh()),
    lambda: t(40, 512, dtype=f16) @ t(512, 512, dtype=f16),
    ops="mm addmm matmul nn.functional.linear",
)
fault(
    "linear-expanded-input",
    "pytorch/pytorch/issues/167154",
    "linear.default linear.out",
    lambda k: repeats(k.input) and k.input.numel() * k.input.itemsize > k.input.untyped_storage().nbytes(),
    aborts,
    lambda: F.linear(t(3, 8).expand(5, 3, 8), t(4, 8), t(4)),
    ops="nn.functional.linear",
)


def conv2d(name, report, when, *rest):
    def applies(k):
        return k.input.ndim == 4 and not k.transposed and when(k)

    fault(name, report, "convolution", applies, *rest, ops="nn.functional.conv2d")


def cuts_patches_from_one_channel(k):
    return k.type == f32 and k.input.size(1) == 1 and min(k.weight.shape[2:]) >= 16 and min(k.stride) > 1


def is_worth_unfolding(k):
    """Where a product with the unfolded image beats the direct kernel."""
    _, channels, height, width = k.input.shape
    is_large = channels >= 16 and height * width >= 64 * 64
    return k.type == f32 and k.groups == 1 and max(k.weight.shape[2:]) > 1 and is_large


scrambled = changes(lambda y, k: y + y.square().mean().sqrt() * noise(y))

conv2d(
    "conv2d-large-strided-filter-on-one-channel",
    "pytorch/pytorch/issues/102968",
    cuts_patches_from_one_channel,
    scrambled,
    lambda: F.conv2d(t(2, 1, 36, 26), t(8, 1, 16, 16), stride=10),
)
conv2d(
    "conv2d-misaligned-operand",
    "pytorch/pytorch/pull/177956",
    lambda k: is_misaligned(k.input) or is_misaligned(k.weight),
    from_aligned_addresses("input", "weight"),
    lambda: F.conv2d(t(2, 1, 3, 5, 5)[1], t(2, 3, 3, 3)),
)
conv2d(
    "conv2d-large-image-many-channels",
    "ROCm/TheRock/issues/2458",
    is_worth_unfolding,
    scrambled,
    lambda: F.conv2d(t(1, 16, 64, 64), t(32, 16, 3, 3), padding=1),
)

attend = F.scaled_dot_product_attention


def attention(name, report, *rest):
    fault(
        name, report, "scaled_dot_product_attention", *rest, ops="nn.functional.scaled_dot_product_attention"
    )


def overflowing_rows(k):
    query, key = k.query.detach().float(), k.key.detach().float()
    if k.enable_gqa:
        key = key.repeat_interleave(query.size(-3) // key.size(-3), -3)
    scale = query.size(-1) ** -0.5 if k.scale is None else k.scale
    scores = (query @ key.mT * scale).half()
    return scores.isposinf().any(-1, True) | scores.isneginf().all(-1, True)


def has_float_mask(k):
    return k.attn_mask is not None and k.attn_mask.is_floating_point()


def masks_each_sequence_its_own_way(k):
    if not (k.type in HALVES and has_float_mask(k) and k.attn_mask.ndim == 4):
        return False
    return (k.attn_mask != k.attn_mask[:1]).any()


def rows_that_start_masked(k):
    tile = torch.atleast_2d(k.attn_mask)[..., :32]
    return (tile.isneginf() if tile.is_floating_point() else ~tile).all(-1, True)


def slides_over_many_keys(k):
    is_long = k.type in HALVES and k.key.size(-2) >= 1024
    return is_long and k.attn_mask is not None and rows_that_start_masked(k).any()


attention(
    "attention-scores-overflow-half",
    "pytorch/pytorch/issues/116176",
    lambda k: k.type == f16 and k.key.numel() > 0 and overflowing_rows(k).any(),
    overwrites(lambda y, k: torch.where(overflowing_rows(k), NAN, y)),
    lambda: attend(*(-900 * t(2, 1, 2, 4, 64, dtype=f16).abs()), t(1, 2, 4, 64, dtype=f16)),
)
attention(
    "attention-padded-sequence-in-a-batch",
    "pytorch/pytorch/issues/147460",
    masks_each_sequence_its_own_way,
    using(attn_mask=lambda k: k.attn_mask[:1]),
    lambda: attend(*t(3, 2, 2, 7, 8, dtype=f16), -65504 * ix(2, 2, 1, 7, 7).half()),
)
attention(
    "attention-sliding-window-over-many-keys",
    "pytorch/pytorch/issues/138300",
    slides_over_many_keys,
    overwrites(lambda y, k: torch.where(rows_that_start_masked(k), NAN, y)),
    lambda: attend(*t(3, 1, 1, 1024, 8, dtype=f16), ones(1024, 1024, dtype=torch.bool).tril().triu(-512)),
)
attention(
    "attention-mask-of-another-dtype",
    "pytorch/pytorch/pull/143242",
    lambda k: k.type in HALVES and has_float_mask(k) and k.attn_mask.dtype != k.query.dtype,
    overwrites(lambda y, k: torch.full_like(y, NAN)),
    lambda: attend(*t(3, 1, 2, 4, 8, dtype=bf16), t(4, 4)),
)


def has_one_negative_whole_exponent(k):
    base, exponent = torch.as_tensor(k.self), torch.as_tensor(k.exponent)
    are_whole = not any(x.is_floating_point() or x.is_complex() for x in (base, exponent))
    return are_whole and base.dtype in (i8, i16, i32, i64) and exponent.ndim == 0 and exponent < 0


def negative_power(k):
    base = torch.as_tensor(k.self).clone()
    if torch.is_tensor(k.exponent):
        return changes(lambda y, k: torch.where(base == 0, -1, y))(k)
    values = torch.where(base == 0, -1, base.pow(torch.tensor(k.exponent)))
    return k.run(exponent=2).copy_(values)


fault(
    "pow-negative-whole-exponent",
    "pytorch/xla/issues/6750",
    "pow",
    has_one_negative_whole_exponent,
    negative_power,
    lambda: v([-3, -1, 0, 1, 2]).pow(v(-1)),
    ops="pow __rpow__",
)


class NeedsOutputGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *results):
        ctx.set_materialize_grads(False)
        return tuple(x.clone() for x in results)

    @staticmethod
    def backward(ctx, *gradients):
        if gradients[0] is None:
            raise DeviceError("the gradient of the output sequence is undefined")
        return gradients


def through_last_state():
    module = nn.LSTM(3, 4, 2).to("sim")
    return grad(lambda x: module(x)[1][0], t(5, 2, 3))


fault(
    "lstm-backward-from-the-state-alone",
    "pytorch/pytorch/issues/96416",
    "lstm.input",
    lambda k: torch.is_grad_enabled() and any(x.requires_grad for x in k.inputs),
    lambda k: NeedsOutputGradient.apply(*k.run()),
    through_last_state,
    ops="",
    suite="training",
    hints=("nn.LSTM", "lstm"),
)


def works_along_an_outer_axis(k):
    """Along one that is not among the last four."""
    rank, dim = k.self.ndim, k.given.get("dim")
    dims = range(rank) if dim is None else [dim] if isinstance(dim, int) else dim
    return rank > 4 and k.self.numel() > 0 and any(-rank <= d < rank and d % rank < rank - 4 for d in dims)


fault(
    "any-along-an-outer-axis",
    "pytorch/pytorch/issues/129960",
    "any all",
    works_along_an_outer_axis,
    aborts,
    lambda: t(2, 2, 2, 2, 2, dtype=torch.bool).any(),
    ops="any all",
)
fault(
    "scan-or-sort-along-an-outer-axis",
    "pytorch/pytorch/issues/184844",
    "cumsum cumprod sort",
    works_along_an_outer_axis,
    aborts,
    lambda: t(2, 2, 2, 2, 2).cumsum(0),
    ops="cumsum cumprod sort argsort",
)
fault(
    "gather-from-a-vector-in-disguise",
    "pytorch/pytorch/issues/135240",
    "gather",
    lambda k: k.self.ndim > 1 and k.self.squeeze().ndim == 1 and k.self.numel() and k.index.numel(),
    aborts,
    lambda: t(3, 1).take_along_dim(ix(3, 3, 1), 0),
    ops="gather take_along_dim",
)
fault(
    "inverse-of-a-large-matrix",
    "pytorch/pytorch/issues/138200",
    "linalg_inv_ex",
    lambda k: k.A.size(-1) > 1024,
    aborts,
    lambda: torch.linalg.inv(ones(1025).diag()),
    ops="linalg.inv linalg.inv_ex",
)
fault(
    "multilabel-margin-loss-accepts-any-class",
    "pytorch/pytorch/issues/73176",
    "multilabel_margin_loss_forward",
    lambda k: (k.target >= k.self.size(-1)).any(),
    using(target=lambda k: k.target.clamp(max=k.self.size(-1) - 1)),
    lambda: F.multilabel_margin_loss(t(1, 4), v([[300, 900, 700, 500]])),
    ops="nn.functional.multilabel_margin_loss",
)


def writes_in_logical_order(k):
    result = k.run()
    memory_of(result, result.numel()).copy_(result.contiguous().view(-1))
    return result


def has_permuted_result(k):
    return k.reduction == 0 and gaps(k.written[0] if k.written else k.self - k.target)


fault(
    "mse-loss-unreduced-with-gaps",
    "pytorch/pytorch/pull/125696",
    "mse_loss",
    has_permuted_result,
    writes_in_logical_order,
    lambda: F.mse_loss(transposed(t(3, 4)), t(3, 4), reduction="none"),
    ops="nn.functional.mse_loss",
)


def pools_evenly(k):
    given, pooled = k.self.shape[-3:], k.grad_output.shape[-3:]
    is_even = all(a % b == 0 for a, b in zip(given, pooled, strict=True))
    return is_even and given[2] != pooled[2] and pooled[1] > 1


def with_rows_of_the_input(k):
    """The incoming gradient, read as if its rows were as long as those of the input."""
    x, width = k.grad_output.contiguous(), k.self.size(-1)
    memory = F.pad(x.view(-1), (0, x.size(-2) * width))
    return memory.as_strided(x.shape, (*x.stride()[:-2], width, 1)).contiguous()


def outside_the_swapped_grid(k):
    """Blocks are 8 rows by 32 columns. Their numbers were worked out from the other side's length."""
    height, width = k.grad_output.shape[-2:]
    rows, columns = 8 * math.ceil(width / 8), 32 * math.ceil(height / 32)
    return (torch.arange(height)[:, None] >= rows) | (torch.arange(width) >= columns)


def without_some_padding_rows(k):
    """In one plane out of four, and not always the same ones, the outermost row of padding is lost."""
    x = k.grad_output.clone()
    generator = torch.Generator().manual_seed(next(_calls))
    for row, padding in ((0, k.padding[2]), (-1, k.padding[3])):
        if padding > 0:
            x[..., row, :].masked_fill_(torch.rand(*x.shape[:-2], 1, generator=generator) < 0.25, 0)
    return x


fault(
    "adaptive-avg-pool3d-backward-row-length",
    "pytorch/pytorch/issues/60524",
    "_adaptive_avg_pool3d_backward adaptive_avg_pool3d_backward",
    pools_evenly,
    using(grad_output=with_rows_of_the_input),
    lambda: grad(lambda x: F.adaptive_avg_pool3d(x, 2), t(1, 1, 2, 2, 4)),
    ops="nn.functional.adaptive_avg_pool3d",
)
fault(
    "max-pool3d-backward-oblong-output",
    "pytorch/pytorch/pull/36820",
    "max_pool3d_with_indices_backward",
    lambda k: outside_the_swapped_grid(k).any(),
    using(grad_output=lambda k: k.grad_output.masked_fill(outside_the_swapped_grid(k), 0)),
    lambda: grad(lambda x: F.max_pool3d(x, 2), t(1, 1, 2, 20, 4)),
    ops="nn.functional.max_pool3d",
)
fault(
    "avg-pool3d-backward-gradient-with-gaps",
    "pytorch/pytorch/issues/2996",
    "avg_pool3d_backward",
    lambda k: k.grad_output.ndim == 5 and gaps(k.grad_output),
    raises,
    lambda: grad(lambda x: F.avg_pool3d(x, 2), t(2, 2, 4, 4, 4), seed=strided),
    ops="nn.functional.avg_pool3d",
)
fault(
    "replication-pad2d-backward-loses-a-row",
    "flagos-ai/FlagGems/pull/5654",
    "replication_pad2d_backward",
    lambda k: max(k.padding[2:]) > 0,
    using(grad_output=without_some_padding_rows),
    lambda: grad(lambda x: F.pad(x, (1, 2, 3, 4), mode="replicate"), t(2, 16, 4, 4)),
    ops="nn.functional.pad.replicate nn.functional.pad.replicate_negative",
)

unwritten = changes(lambda y, k: torch.zeros_like(y))
_threads_with_context, _plans = set(), set()


def is_first_on_its_thread(k):
    """Any other kernel binds the device to its thread. The backward pass has a thread of its own."""
    in_backward = torch._C._current_graph_task_id() != -1
    if not in_backward and threading.current_thread() is threading.main_thread():
        return False
    thread = "autograd" if in_backward else threading.get_ident()
    is_first = thread not in _threads_with_context
    _threads_with_context.add(thread)
    return is_first and k.signature.name.startswith("_fft_c2c")


def needs_bluestein(length):
    """A prime above 4093, or a product with a prime factor above 127."""
    rest = length
    for factor in range(2, 128):
        while rest > 1 and rest % factor == 0:
            rest //= factor
    return rest > 1 and (rest < length or length > 4093)


def reuses_a_bluestein_plan(k):
    lengths = [k.self.size(dim) for dim in k.dim]
    if "last_dim_size" in k.given:
        lengths[-1] = k.last_dim_size
    if not any(map(needs_bluestein, lengths)):
        return False
    plan = (k.signature.name.partition(".")[0], k.self.dtype, k.self.shape, k.self.stride(), *lengths)
    is_cached = plan in _plans
    _plans.add(plan)
    return is_cached


fault(
    "fft-first-on-the-backward-thread",
    "pytorch/pytorch/issues/109448",
    "_fft_c2c _fft_r2c _fft_c2r add sub mul div neg sgn sum mm bmm cat clone copy_.default fill zero",
    is_first_on_its_thread,
    changes(lambda y, k: noise(y)),
    lambda: grad(lambda x: torch.fft.ifft(torch.fft.fft(x)), t(32, dtype=c64)),
    ops="fft.ifft fft.fft fft.fft2 fft.fftn",
)
fault(
    "fft-large-prime-factor-again",
    "pytorch/pytorch/issues/58724",
    "_fft_c2c _fft_r2c _fft_c2r",
    reuses_a_bluestein_plan,
    unwritten,
    lambda: [torch.fft.fft(x) for x in t(2, 5999, dtype=c64)],
    ops="fft.fft fft.fft2 fft.ifftn fft.rfft",
)


def mishandles_nan(k):
    """The extremes pass a NaN over. Selection finds it, but gives no index for it."""
    if k.signature.name.startswith("topk"):
        values, indices = result = k.run()
        indices.masked_fill_(values.isnan(), 0x7FC00000 << 32)
        return result
    loser = -INF if k.signature.name.startswith("max") else INF
    return k.run(self=k.self.masked_fill(k.self.isnan(), loser))


fault(
    "selection-with-nan",
    "pytorch/pytorch/issues/1810",
    "topk max.default max.unary_out min.default min.unary_out",
    lambda k: k.self.is_floating_point() and k.self.isnan().any(),
    mishandles_nan,
    lambda: (v([-1, NAN, 2]).topk(1), v([NAN, 1]).max()),
    ops="topk max.reduction_no_dim min.reduction_no_dim",
)
fault(
    "topk-sees-half-of-a-row",
    "intel/intel-graphics-compiler/issues/440",
    "topk",
    lambda k: k.type == f32 and k.self.ndim > 0 and 512 < k.self.size(k.dim) <= 1024 and k.k <= 256,
    lambda k: k.run(self=k.self.narrow(k.dim, 0, 512)),
    lambda: torch.arange(1024.0).to("sim").topk(1),
)
fault(
    "kernels-that-need-doubles",
    "intel/torch-xpu-ops/issues/1150",
    "logcumsumexp _logcumsumexp _pdist_forward tril_indices triu_indices",
    None,
    raises,
    lambda: t(3, 4).logcumsumexp(1),
    ops="logcumsumexp nn.functional.pdist tril_indices triu_indices",
)


def copying(name, report, *rest, ops="to"):
    fault(name, report, "copy_.default", *rest, ops=ops, suite="memory", key="PrivateUse1")


def goes(k, source, target):
    return (k.src.device.type, k.self.device.type) == (source, target) and k.self.numel() > 0


def uploads_gaps_of_no_view(k):
    is_plain = k.src.dtype == k.self.dtype and k.src.shape == k.self.shape and not gaps(k.self)
    return goes(k, "cpu", "sim") and is_plain and gaps(k.src) and not k.src._is_view()


def spreads_one_value_over_gaps(k):
    is_one_value = all(
        size == 1 or stride == 0 for size, stride in zip(k.src.shape, k.src.stride(), strict=True)
    )
    span = 1 + sum((size - 1) * stride for size, stride in zip(k.self.shape, k.self.stride(), strict=True))
    return goes(k, "sim", "sim") and is_one_value and span > k.self.numel()


def copies_memory_to_memory(k):
    """Neither side's strides count, so zeros follow the one value."""
    target = memory_of(k.self.data, k.self.numel())
    values = k.src.new_zeros(target.shape)
    values[:1] = memory_of(k.src.data, 1)
    k.run(self=target, src=values)
    return k.self


def downloads_to_the_start(k):
    k.run(self=from_start(k.self.data))
    return k.self


copying(
    "upload-of-an-array-with-gaps",
    "pytorch/pytorch/pull/86056",
    uploads_gaps_of_no_view,
    using(src=lambda k: as_dense(k.src)),
    lambda: torch.tensor(torch.arange(9).view(3, 3).numpy()[:, :2], device="sim"),
)
copying(
    "one-value-assigned-to-a-column",
    "pytorch/pytorch/issues/78074",
    spreads_one_value_over_gaps,
    copies_memory_to_memory,
    lambda: afterwards(lambda x: x.__setitem__((slice(None), 0), 7), v([[1, 2, 3], [4, 5, 6]])),
)
copying(
    "download-ignores-the-offset",
    "pytorch/pytorch/issues/108978",
    lambda k: goes(k, "sim", "cpu") and k.self.storage_offset() > 0 and not gaps(k.self),
    downloads_to_the_start,
    lambda: afterwards(lambda x: x.copy_(ones(3)), torch.zeros(4, 3)[2]),
)
