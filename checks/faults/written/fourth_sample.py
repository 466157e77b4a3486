"""A fourth, blind sample of public bug reports, replayed. Triggers are model-labelled from the reports."""

import threading
import time
from itertools import count

import torch
from torch.nn import functional as F

from faults.effects import aborts, changes, from_start, gives, raises
from faults.kit import *
from faults.registry import declare

_calls = count()
ARITHMETIC = "mul add sub div"
ARITHMETIC_OPS = (
    "mul add sub rsub true_divide div.no_rounding_mode div.trunc_rounding div.floor_rounding"
    " __rmul__ __radd__ __rsub__ __rdiv__"
)
PRODUCT_OPS = "mm matmul __rmatmul__ addmm nn.functional.linear tensordot linalg.multi_dot"


def fault(name, report, *rest, **options):
    declare("fourth_sample", name, *rest, report=f"https://github.com/{report}", **options)


def noise(y, seed=0):
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(seed)).to(y.device)


def kernel_of(k):
    return k.signature.name.partition(".")[0]


def is_whole(x):
    return x.dtype in (u8, i8, i16, i32, i64)


def in_backward():
    return torch._C._current_graph_task_id() != -1


# MPS


def offset_without_being_views(k):
    read = [x for x in k.inputs if x.device.type == "sim" and x.numel() and not k.is_written(x)]
    return [x for x in read if x.storage_offset() > 0 and not gaps(x) and not x._is_view()]


def multiply_unsafe_chunks():
    pieces = t(5).unsafe_chunk(4)
    return pieces[0] * pieces[2] * 2


fault(
    "offset-of-an-unsafe-chunk",
    "pytorch/pytorch/issues/91065",
    f"{ARITHMETIC} sigmoid tanh",
    offset_without_being_views,
    lambda k: k.run([(x, from_start(x)) for x in offset_without_being_views(k)]),
    multiply_unsafe_chunks,
    ops=f"{ARITHMETIC_OPS} sigmoid tanh unsafe_chunk unsafe_split",
    key="PrivateUse1",
)
fault(
    "topk-of-none",
    "pytorch/pytorch/issues/91878",
    "topk",
    lambda k: k.k == 0,
    aborts,
    lambda: v([]).topk(0),
)


def is_cut_along_too_many_axes(x):
    """A dense piece is cut from its base along the first axis that differs and the next, but no other."""
    base = x._base
    if x.device.type != "sim" or base is None or base.ndim != x.ndim:
        return False
    if gaps(x) or not x.numel() or not x.storage_offset() or x.stride() != base.stride():
        return False
    axes = [axis for axis in range(x.ndim) if x.size(axis) != base.size(axis)]
    return bool(axes) and axes[-1] > axes[0] + 1


def multiply_corners():
    x = t(2, 3, 3)[:1]
    return x[:, :1, :1] * x[:, 1:2, 1:2]


fault(
    "dense-slice-along-three-axes",
    "pytorch/pytorch/issues/95482",
    ARITHMETIC,
    lambda k: any(map(is_cut_along_too_many_axes, k.inputs)),
    aborts,
    multiply_corners,
    ops=ARITHMETIC_OPS,
    key="PrivateUse1",
)
fault(
    "mse-loss-of-whole-numbers",
    "pytorch/pytorch/issues/139723",
    "mse_loss",
    lambda k: k.self.dtype == k.target.dtype == i64 and k.self.numel() > 0,
    aborts,
    lambda: F.mse_loss(v([0]), v([0])),
    ops="nn.functional.mse_loss",
)
fault(
    "dot-of-empty-vectors",
    "pytorch/pytorch/pull/165237",
    "dot",
    lambda k: k.self.shape == k.tensor.shape == (0,),
    raises,
    lambda: t(0).dot(t(0)),
    ops="dot matmul __rmatmul__ inner tensordot linalg.vecdot",
)

_encoder = threading.Lock()


def meets_another_thread(k):
    """Each launch holds the one command encoder for a moment, with nothing to make others wait."""
    if not _encoder.acquire(blocking=False):
        return True
    time.sleep(1e-5)
    _encoder.release()
    return False


def work_on_four_threads():
    def work():
        for _ in range(60):
            torch.arange(1.0, 65.0, device="sim").log().abs()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return ones(1)


fault(
    "launches-from-two-threads",
    "pytorch/pytorch/issues/197805",
    f"arange log abs exp sqrt sin cos tanh sigmoid neg {ARITHMETIC}",
    meets_another_thread,
    aborts,
    work_on_four_threads,
    ops=f"arange log abs exp sqrt sin cos tanh sigmoid neg {ARITHMETIC_OPS}",
    suite="runtime",
    hints=("threads",),
)


def loses_axes_of_one(k):
    """The operands are squeezed and the incoming gradient is not. A row vector still fits."""
    rank = k.self.squeeze().ndim
    if k.reduction != 0 or k.self.numel() < 2 or rank == k.self.ndim:
        return False
    return rank > 1 or k.self.size(-1) == 1


def broadcasts_the_gradient(k):
    if k.self.squeeze().ndim > 1:
        aborts(k)
    return k.run(grad_output=k.grad_output.flatten()[0].expand(k.self.shape))


fault(
    "binary-cross-entropy-backward-axis-of-one",
    "pytorch/pytorch/issues/166746",
    "binary_cross_entropy_backward",
    loses_axes_of_one,
    broadcasts_the_gradient,
    lambda: grad(lambda x: F.binary_cross_entropy(x.sigmoid(), ones(2, 3, 1), reduction="none"), t(2, 3, 1)),
    ops="nn.functional.binary_cross_entropy",
)

_batch_sizes = {}


def sums_many_rows_after_another_batch(k):
    if k.type != f32 or not in_backward():
        return False
    rows = k.self.size(1)
    seen = _batch_sizes.setdefault((k.self.size(0), k.mat2.size(1)), set())
    seen.add(rows)
    return rows > 2**15 and len(seen) > 1


fault(
    "weight-gradient-of-a-large-second-batch",
    "pytorch/pytorch/issues/177116",
    "mm",
    sums_many_rows_after_another_batch,
    changes(lambda y, k: y + 1e4 * y.square().mean().sqrt() * noise(y)),
    lambda: [grad(lambda w, n=n: F.linear(t(n, 4, 8), w), t(8, 8)) for n in (4096, 8194)],
    ops=PRODUCT_OPS,
    suite="training",
)
fault(
    "mm-of-an-expanded-matrix",
    "pytorch/pytorch/issues/180201",
    "mm",
    lambda k: k.self.size(0) > 1 and k.self.numel() and k.mat2.numel() and any(map(repeats, k.inputs)),
    changes(lambda y, k: y.masked_fill(torch.arange(len(y))[:, None] % 16 != 0, 0)),
    lambda: ones(1, 1).expand(64, 1) @ t(1, 16),
    ops=PRODUCT_OPS,
)


def spoils_parameter_gradients(k):
    result = k.run()
    for gradient in result[1:]:
        if gradient is not None:
            gradient.copy_(noise(gradient, next(_calls)))
    return result


fault(
    "layer-norm-backward-for-parameters-alone",
    "pytorch/pytorch/issues/183825",
    "native_layer_norm_backward",
    lambda k: not k.output_mask[0] and any(k.output_mask[1:]) and k.input.numel() > 0,
    spoils_parameter_gradients,
    lambda: grad(lambda w, b: F.layer_norm(t(2, 4), (4,), w, b), t(4), t(4)),
    ops="nn.functional.layer_norm native_layer_norm",
    suite="training",
)

# XPU


def narrows_beyond_int8(k):
    is_cast = k.src.device.type == "sim" and k.src.is_floating_point() and k.self.dtype == i8
    if not (is_cast and k.src.numel()):
        return False
    values = k.src.cpu()
    return ((values >= 128) | (values <= -129)).any()


fault(
    "cast-to-int8-saturates",
    "intel/torch-xpu-ops/issues/889",
    "copy_.default",
    narrows_beyond_int8,
    lambda k: k.run(src=k.src.cpu().clamp(-128, 127)),
    lambda: v([57.75, 215.25, 193.75]).to(i8),
    ops="to char",
    tolerated="a cast from outside the range is undefined",
    suite="memory",
    key="PrivateUse1",
)


def scanned_as_a_tree(k):
    """Every partial product is rounded to single precision, which near one is biased."""
    x, step = k.self.movedim(k.dim, 0), 1
    while step < len(x):
        x, step = torch.cat([x[:step], x[step:] * x[:-step]]), 2 * step
    return x.movedim(0, k.dim)


def is_a_long_single_precision_scan(k):
    return k.self.dtype == f32 and k.dtype in (None, f32) and k.self.ndim > 0 and k.self.size(k.dim) > 1024


fault(
    "cumprod-drifts-over-a-long-row",
    "intel/torch-xpu-ops/issues/3329",
    "cumprod",
    is_a_long_single_precision_scan,
    gives(scanned_as_a_tree),
    lambda: (1 + 1e-4 * t(10**6)).cumprod(0),
    ops="cumprod masked.cumprod",
    tolerated="a scan may multiply in any order",
)


class Backlog:
    """What has been launched since the host last waited, and the sum at its end if there is one."""

    launches, result = 0, None

    @classmethod
    def clear(cls):
        cls.launches, cls.result = 0, None

    @classmethod
    def ends_in_a_sum(cls, k):
        downloads = kernel_of(k) == "copy_" and k.self.device.type == "cpu"
        if downloads or kernel_of(k) == "_local_scalar_dense":
            cls.clear()
            return False
        cls.launches += 1
        return kernel_of(k).startswith("index_add") and k.self.is_floating_point() and cls.launches > 1000

    @classmethod
    def keep(cls, k):
        cls.result = k.run()
        return cls.result

    @classmethod
    def release(cls):
        if cls.result is not None:
            cls.result.data.fill_(NAN)
        cls.clear()

    @classmethod
    def install(cls):
        def preceded(function, action):
            return lambda *args, **kwargs: (action(), function(*args, **kwargs))[1]

        for module in (torch.sim, torch.accelerator, torch.accelerator.memory):
            for name, action in (("empty_cache", cls.release), ("synchronize", cls.clear)):
                if hasattr(module, name):
                    setattr(module, name, preceded(getattr(module, name), action))


def empty_the_cache_behind_a_long_chain():
    x, index, total = t(16), ix(4, 16), ones(4)
    for _ in range(400):
        x = torch.where(x > 0, x, x * x)
    total.index_add_(0, index, x.tanh())
    torch.accelerator.empty_cache()
    return total


fault(
    "cache-emptied-behind-a-long-chain",
    "pytorch/pytorch/issues/197520",
    f"index_add where.self gt eq abs remainder bitwise_and {ARITHMETIC} copy_.default _local_scalar_dense",
    Backlog.ends_in_a_sum,
    Backlog.keep,
    empty_the_cache_behind_a_long_chain,
    ops="index_add",
    suite="runtime memory",
    hints=("long-queue",),
    key="PrivateUse1",
    spoil=Backlog.install,
)


def accumulates_many_rows(k):
    """More indices than one work-group sorts, each of which picks a row."""
    indices = [index for index in k.indices if index is not None]
    if not (k.given.get("accumulate", True) and all(map(is_whole, indices))):
        return False
    return max(index.numel() for index in indices) > 4096 and len(indices) < k.self.ndim and k.self.numel()


fault(
    "index-put-accumulates-many-rows",
    "intel/torch-xpu-ops/issues/4435",
    "_unsafe_masked_index_put_accumulate index_put _index_put_impl_.default",
    accumulates_many_rows,
    aborts,
    lambda: torch.ops.aten._unsafe_masked_index_put_accumulate(
        t(1024, 256), ones(8, 2048, 1, dtype=torch.bool), [ix(1024, 8, 2048)], t(8, 2048, 256)
    ),
    ops="_unsafe_masked_index_put_accumulate index_put __getitem__",
)


def has_an_index_out_of_range(k):
    if "indices" not in k.given:
        size = k.self.size(k.dim) if k.self.ndim else 1
        return size > 0 and is_whole(k.index) and (k.index >= size).any()
    axis = 0
    for index in k.indices:
        is_mask = index is not None and index.dtype in (torch.bool, u8)
        if index is not None and not is_mask and is_whole(index):
            size = k.self.size(axis)
            if size > 0 and ((index >= size) | (index < -size)).any():
                return True
        axis += index.ndim if is_mask else 1
    return False


fault(
    "index-out-of-range-ends-the-process",
    "pytorch/pytorch/issues/142135",
    "index_put _index_put_impl_.default index.Tensor index_select gather scatter scatter_add",
    has_an_index_out_of_range,
    aborts,
    lambda: afterwards(lambda x: x.__setitem__(v([15]), 1), ones(10)),
    ops="index_put __getitem__ index_select gather scatter scatter_add",
)

# CUDA


def leads_with_a_host_scalar(k):
    if not (torch.is_tensor(k.self) and torch.is_tensor(k.other)):
        return False
    is_elsewhere = k.other.device.type == "sim" and k.other.device.index > 0 and k.other.numel() > 0
    return k.self.device.type == "cpu" and k.self.ndim == 0 and is_elsewhere


fault(
    "host-scalar-first-on-the-second-device",
    "pytorch/pytorch/issues/42161",
    ARITHMETIC,
    leads_with_a_host_scalar,
    gives(lambda k: k.other),
    lambda: torch.tensor(2.0) * torch.tensor([3.0, 4.0]).to("sim:1"),
    ops=ARITHMETIC_OPS,
    key="PrivateUse1",
)


def is_wide_over_a_small_volume(k):
    if k.input.ndim != 5 or k.transposed or k.type != f32 or k.groups != 1:
        return False
    is_temporal = k.weight.size(2) > 1 and k.weight.shape[3:] == (1, 1) and max(k.stride) == 1
    is_small = 0 < len(k.input) < 4 and max(k.input.shape[2:]) <= 16
    return is_temporal and is_small and k.weight.size(0) * k.weight.size(1) >= 2048 * 512


fault(
    "conv3d-many-channels-small-batch",
    "pytorch/pytorch/issues/51333",
    "convolution",
    is_wide_over_a_small_volume,
    raises,
    lambda: F.conv3d(ones(1, 2048, 4, 5, 5), ones(512, 2048, 3, 1, 1), padding=(1, 0, 0)),
    ops="nn.functional.conv3d",
)


def solves_a_batch_for_many_columns(k):
    batch = torch.broadcast_shapes(k.self.shape[:-2], k.input2.shape[:-2])
    return batch.numel() > 1 and min(k.self.shape[-2:]) > 1


fault(
    "cholesky-solve-batch-of-many-columns",
    "pytorch/pytorch/issues/66072",
    "cholesky_solve",
    solves_a_batch_for_many_columns,
    changes(lambda y, k: y + y.abs().mean() * noise(y)),
    lambda: torch.cholesky_solve(t(11, 10, 20), t(11, 10, 10).tril() + 8 * ones(10).diag()),
)


def outgrows_one_block(k):
    return torch.as_tensor(k.target_lengths).max() > (896 if k.type == f64 else 1024)


def with_labels_counted_twice(y, k):
    """The second block of threads goes over the labels of the first again."""
    is_input = torch.arange(len(y))[:, None] < torch.as_tensor(k.input_lengths)
    is_label = torch.arange(y.size(-1)) != k.blank
    return torch.where(is_input[..., None] & is_label, 2 * y - k.log_probs.exp() * k.grad[:, None], y)


fault(
    "ctc-loss-backward-long-target",
    "pytorch/pytorch/issues/27442",
    "_ctc_loss_backward",
    outgrows_one_block,
    changes(with_labels_counted_twice),
    lambda: grad(lambda x: F.ctc_loss(x.log_softmax(2), 1 + ix(9, 1, 1030), [1400], [1030]), t(1400, 1, 10)),
    ops="nn.functional.ctc_loss",
)

# ROCm


def is_a_high_odd_power_of_int8(k):
    is_odd = isinstance(k.exponent, int) and k.exponent >= 5 and k.exponent % 2 == 1
    return k.self.dtype == i8 and is_odd and (k.self < 0).any()


fault(
    "pow-of-int8-loses-the-sign",
    "ROCm/legacy-rocm-build/issues/1432",
    "pow.Tensor_Scalar pow.Tensor_Scalar_out pow_.Scalar",
    is_a_high_odd_power_of_int8,
    gives(lambda k: k.self.abs() ** k.exponent),
    lambda: v([-2, -1, 0, 1, 2], i8).pow(5),
)

# FlagGems

fault(
    "kernels-that-insist-on-cuda",
    "flagos-ai/Torch-FL/issues/149",
    "i0.default i0.out special_i0e special_i1.default upsample_bicubic2d.default soft_margin_loss.default",
    None,
    raises,
    lambda: t(4).i0(),
    ops="i0 special.i0e special.i1 nn.functional.interpolate.bicubic nn.functional.soft_margin_loss",
)


def sorts_longs_with_padding(k):
    length = k.self.size(k.dim) if k.self.ndim else 1
    return k.self.dtype == i64 and k.self.numel() > 0 and length <= 512 and length & (length - 1) != 0


def sorts_the_padding_in(k):
    """Rows are padded to a power of two with an extreme value, of which only the low half is kept."""
    rows = k.self.movedim(k.dim, -1)
    length = rows.size(-1)
    padded = F.pad(rows, (0, (1 << length.bit_length()) - length), value=0 if k.descending else -1)
    found = padded.sort(stable=True, descending=k.descending)
    result = k.run()
    for output, values in zip(k.outputs(result), found, strict=True):
        output.copy_(values[..., :length].movedim(-1, k.dim))
    return result


fault(
    "sort-of-longs-shows-its-padding",
    "flagos-ai/FlagGems/issues/505",
    "sort.default sort.stable sort.values sort.values_stable",
    sorts_longs_with_padding,
    sorts_the_padding_in,
    lambda: v([16, 17, 18, 19] * 6).argsort(),
    ops="sort argsort msort",
)

UNPROMOTED = (
    "acosh atan2 atanh digamma erf erfinv log log1p log2 rad2deg"
    " special_airy_ai special_bessel_j1 special_xlog1py"
)
fault(
    "whole-numbers-are-not-promoted",
    "flagos-ai/Torch-FL/pull/276",
    " ".join(f"{name}.default" for name in UNPROMOTED.split()),
    lambda k: all(map(is_whole, k.inputs)),
    lambda k: k.run().to(k.first.dtype),
    lambda: v([2, 5, 9]).log(),
    ops=UNPROMOTED.replace("special_", "special."),
)
fault(
    "nansum-into-out",
    "flagos-ai/Torch-FL/pull/283",
    "nansum.out",
    None,
    raises,
    lambda: torch.nansum(t(4, 4), 0, out=ones(4)),
)
fault(
    "multiplication-in-place",
    "flagos-ai/Torch-FL/issues/165",
    "mul_.Tensor",
    None,
    raises,
    lambda: t(4).mul_(2.0),
)


def is_given_no_axes(k):
    whole = (None, []) if kernel_of(k) == "count_nonzero" else ([],)
    return k.self.ndim > 0 and k.dim in whole


def reduces_nothing(k):
    terms = k.self != 0 if kernel_of(k) == "count_nonzero" else k.self
    return terms.to(k.run().dtype, copy=True)


fault(
    "sum-over-an-empty-list-of-axes",
    "flagos-ai/FlagGems/issues/301",
    "sum.dim_IntList count_nonzero.default count_nonzero.dim_IntList",
    is_given_no_axes,
    reduces_nothing,
    lambda: torch.sum(v([1, 2, 3, 4]), dim=[]),
    ops="sum count_nonzero",
)

# XLA

_last_softmax = []


def follows_a_softmax(k):
    """Fused with it, the maximum is rounded and the elements are not, so that none is equal to it."""
    if k.type != bf16 or k.self.numel() < 2:
        return False
    if kernel_of(k) == "_softmax":
        _last_softmax[:] = [torch.softmax(k.self, k.dim)]
        return False
    return any(torch.equal(k.self, y) and ((y > 0) & (y < 1)).any() for y in _last_softmax)


def finds_no_index(k):
    result = k.run()
    k.outputs(result)[-1].fill_(torch.iinfo(i64).min)
    return result


fault(
    "argmax-of-a-bfloat16-softmax",
    "pytorch/xla/issues/2525",
    "argmax max.dim max.dim_max _softmax",
    follows_a_softmax,
    finds_no_index,
    lambda: t(2, 4, 16, dtype=bf16).softmax(-1).max(-1).indices,
    ops="argmax max.reduction_with_dim softmax",
    suite="workloads",
    hints=("chains",),
)
fault(
    "rrelu-backward-without-its-noise",
    "pytorch/xla/issues/922",
    "rrelu_with_noise_backward",
    lambda k: k.training and k.self.numel() > 0,
    changes(lambda y, k: torch.zeros_like(y)),
    lambda: grad(lambda x: F.rrelu(x, training=True), t(1, 2, 2)),
    ops="nn.functional.rrelu",
)


def terms_of_the_norm(k):
    return (k.self != 0).sum(k.given.get("dim") or None, keepdim=k.given.get("keepdim", False))


def has_more_squares_than_it_can_add(k):
    order = k.given.get("ord", k.given.get("p"))
    return k.type == f32 and order in (2, None) and (terms_of_the_norm(k) > 2**15).any()


fault(
    "norm-of-many-elements-falls-short",
    "pytorch/xla/issues/1718",
    "linalg_vector_norm norm",
    has_more_squares_than_it_can_add,
    changes(lambda y, k: y * (2**15 / terms_of_the_norm(k)).clamp(max=1).sqrt()),
    lambda: (8 + t(256, 512)).norm(),
    ops="norm norm.fro linalg.vector_norm linalg.norm linalg.matrix_norm",
)

# DirectML

fault(
    "product-of-one-by-one-matrices",
    "microsoft/DirectML/issues/653",
    "addmm mm",
    lambda k: k.type == f32 and k.mat2.shape == k.given.get("mat1", k.self).shape == (1, 1),
    aborts,
    lambda: F.linear(t(1), t(1, 1), t(1)),
    ops=PRODUCT_OPS,
)
