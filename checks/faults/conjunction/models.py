"""Pieces of real models, at the sizes and in the layouts of published ones.

Each makes its calls on the simulated device. Its decorator names the kernels that it is a source for.
"""

import math
from collections import defaultdict

import torch
from torch.nn import functional as F

from faults.conjunction.setting import MOST_ELEMENTS, Setting
from faults.kernel import tensors_in

#: For each kernel, the models that may call it.
MODELS = defaultdict(list)


def model(kernels):
    def register(function):
        for kernel in kernels.split():
            MODELS[kernel].append(function)
        return function

    return register


def backward(result, lay_out=lambda gradient: gradient):
    outputs = [y for y in tensors_in(result) if y.requires_grad]
    incoming = [lay_out(torch.randn(y.shape, dtype=y.dtype).to("sim")) for y in outputs]
    with torch.autograd.set_multithreading_enabled(False):
        torch.autograd.backward(outputs, incoming)


def call_model(rng, function, dtype, training):
    result = function(Setting(rng, dtype, training))
    if training and any(y.requires_grad for y in tensors_in(result)):
        backward(result)


_WIDTHS = (128, 256, 384, 512, 640, 768, 896, 1024, 1280, 2048, 2560, 4096)


@model("linear mm addmm")
def projection(s):
    width = s.pick(*_WIDTHS)
    outputs = s.fitting(width, 2, 8, 16, 64, 128, 256, 1000, width, 3 * width, 4 * width)
    x = s.input(*s.tokens(2 * max(width, outputs)), width)
    x = s.pick(x, x, x.flatten(0, 1), x[:, -1], x[:, -1:], x.transpose(0, 1))
    weight = s.weight(outputs, width) if s.rng.random() < 0.8 else s.weight(width, outputs).t()
    return F.linear(x, weight, s.maybe(outputs))


@model("linear mm addmv dot")
def head(s):
    classes, width = s.pick((32000, 32), (8192, 128), (1000, 768), (1000, 1024), (10, 4096))
    x, weight = s.input(s.pick(1, 2, 8, 32), width), s.weight(classes, width)
    return F.linear(x, weight), weight @ x[0], weight[0] @ x[0]


@model("gelu gelu_backward silu silu_backward mul add glu relu threshold_backward")
def activation(s):
    width = s.pick(1024, 1536, 2048, 3072, 4864, 8192, 11008, 14336)
    both = s.input(*s.tokens(2 * width), 2 * width)
    gate, up = both.chunk(2, -1) if s.flag() else (half.contiguous() for half in both.chunk(2, -1))
    curved = F.gelu(gate + s.input(width), approximate=s.pick("none", "tanh"))
    return F.silu(gate) * up, curved, F.glu(both), F.relu(up)


@model("native_layer_norm native_layer_norm_backward rms_norm add mul pow mean rsqrt var sub sum")
def token_norms(s):
    width = s.pick(64, 96, 192, *_WIDTHS)
    x = s.input(*s.tokens(2 * width), width)
    x = s.pick(x, x + s.input(*x.shape), x.mT.contiguous().mT, x[:, :1], x.flatten(0, 1))
    by_hand = x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * s.input(width)
    centred = x - x.mean(-1, keepdim=True), x.var(-1, correction=s.pick(0, 1), keepdim=True)
    weight = s.maybe(width)
    bias = None if weight is None else s.maybe(width)
    return F.layer_norm(x, [width], weight, bias), F.rms_norm(x, [width], weight, 1e-6), by_hand, centred


def _prefill(s):
    heads, size = s.pick(4, 6, 8, 12, 16), s.pick(32, 40, 64, 64, 80, 128)
    length = s.pick(
        *[n for n in (16, 49, 77, 128, 197, 256, s.rng.randint(2, 250)) if heads * n * n <= MOST_ELEMENTS]
    )
    batch = s.fitting(heads * length * max(length, 3 * size), 1, 2, 4)
    if s.flag():
        return s.input(batch, length, 3, heads, size).permute(2, 0, 3, 1, 4).unbind()
    keys, shared = s.pick(length, length, 77), s.pick(heads, heads, heads // 2, 1)
    shapes = ((length, heads), (keys, shared), (keys, shared))
    return [s.input(batch, *shape, size).transpose(1, 2) for shape in shapes]


def _decode(s):
    """A few new tokens attend to the filled part of a preallocated cache."""
    shared, group, size = s.pick(1, 2, 4, 8), s.pick(1, 2, 4, 7), s.pick(64, 96, 128)
    room = s.fitting(shared * group * size, 128, 256, 512, 1024, 2048, 4096)
    batch, filled = s.fitting(shared * group * size * room, 1, 2, 4), s.rng.randint(room // 4, room)
    query = s.input(batch, s.pick(1, 1, 1, 4), shared * group, size).transpose(1, 2)
    return query, *(s.input(batch, shared, room, size)[:, :, :filled] for _ in "kv")


def _repeated(x, heads):
    batch, shared, length, size = x.shape
    return (
        x[:, :, None].expand(batch, shared, heads // shared, length, size).reshape(batch, heads, length, size)
    )


def _allowed(s, query, key):
    queries, keys = query.size(2), key.size(2)
    lengths = torch.randint(keys // 2 + 1, keys + 1, (len(query), 1, 1, 1))
    padding = (torch.arange(keys) < lengths).to("sim")
    causal = torch.ones(queries, keys, dtype=torch.bool, device="sim").tril(max(keys - queries, 0))
    return s.pick(padding, causal, padding & causal)


@model("scaled_dot_product_attention clone tril bitwise_and")
def fused_attention(s):
    query, key, value = _prefill(s) if s.training or s.flag() else _decode(s)
    heads, allowed = query.size(1), _allowed(s, query, key)
    if s.flag():
        key, value = _repeated(key, heads), _repeated(value, heads)
    additive = query.new_zeros(allowed.shape).masked_fill(
        ~allowed, s.pick(-math.inf, torch.finfo(s.dtype).min)
    )
    mask = s.pick(None, None, None, allowed, additive, s.data(1, heads, query.size(2), key.size(2)))
    options = {
        "is_causal": mask is None and query.size(2) > 4 and s.flag(),
        "scale": s.pick(None, None, 0.125),
    }
    y = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=key.size(1) != heads, **options)
    return y.transpose(1, 2).contiguous()


@model("bmm baddbmm _softmax _softmax_backward_data masked_fill where div triu clone")
def attention_by_hand(s):
    query, key, value = _prefill(s) if s.training or s.flag() else _decode(s)
    key, value = _repeated(key, query.size(1)), _repeated(value, query.size(1))
    scale, allowed = query.size(-1) ** 0.5, _allowed(s, query, key)
    if s.flag():
        scores = query @ key.mT / scale
    else:
        slopes = s.data(len(query) * query.size(1), 1, key.size(2))
        scores = slopes.baddbmm(query.flatten(0, 1), key.flatten(0, 1).mT, beta=s.pick(0, 1), alpha=1 / scale)
        scores = scores.unflatten(0, query.shape[:2])
    future = scores.new_full(scores.shape[-2:], -math.inf).triu(key.size(2) - min(scores.shape[-2:]) + 1)
    masked = scores.masked_fill(~allowed, -math.inf), torch.where(allowed, scores, -1e4), scores + future
    return s.pick(scores, *masked).softmax(-1) @ value


@model("sin cos cat stack neg mul add sub index_copy index_put")
def rotary_cache(s):
    heads, size = s.pick(2, 8, 12, 32), s.pick(64, 80, 128)
    batch, length = s.tokens(2 * heads * size)
    x = s.input(batch, length, heads, size).transpose(1, 2)
    angles = s.data(length, size // 2, scale=30)
    cos, sin = torch.cat([angles, angles], -1).cos(), torch.cat([angles, angles], -1).sin()
    front, back = x.chunk(2, -1)
    turned = x * cos + torch.cat([-back, front], -1) * sin
    even, odd = x[..., ::2], x[..., 1::2]
    interleaved = torch.stack([even * angles.cos() - odd * angles.sin(), odd], -1)
    past = s.rng.randint(1, max(1, MOST_ELEMENTS // 2 // (batch * heads * size) - length))
    cache, positions = s.data(batch, heads, past + length, size), past + torch.arange(length).to("sim")
    grown = torch.cat([cache[:, :, :past], turned], 2)
    cache.index_copy_(2, positions, turned.detach())
    cache[:, :, positions] = turned.detach()
    return grown, interleaved


@model("embedding embedding_dense_backward _embedding_bag_forward_only index_select index eq")
def embeddings(s):
    rows, width = s.pick(
        (512, 768), (1024, 1024), (256, 4096), (2048, 512), (8000, 128), (30522, 32), (50257, 16)
    )
    table, tokens = s.input(rows, width), s.indices(rows, *s.tokens(width))
    looked_up = F.embedding(s.pick(tokens, tokens[:, -1:], tokens.t()), table, s.pick(None, 0))
    offsets = torch.arange(0, tokens.numel(), s.pick(1, 4, 20)).to("sim")
    bags = F.embedding_bag(tokens.flatten(), table.detach(), offsets, mode=s.pick("sum", "mean", "max"))
    return looked_up, bags, table.index_select(0, tokens.flatten()), table[tokens], tokens == tokens[:, :1]


def _logits(s):
    classes = s.pick(10, 100, 1000, 21843, 30522, 32000, 50257, 128256, 151936)
    return s.input(s.fitting(2 * classes, 1, 2, 4, 8, 16, 64, 256), classes, scale=3)


@model("topk sort cumsum argmax _softmax gather scatter masked_fill gt div max amax")
def sampling(s):
    logits = _logits(s).detach()
    logits = s.pick(logits, torch.stack([logits, logits], 1)[:, -1])
    best = logits.topk(min(logits.size(1), s.pick(1, 5, 40, 50))).values
    logits = s.pick(logits / 0.7, logits.masked_fill(logits < best[:, -1:], -math.inf))
    ordered, order = logits.sort(descending=s.flag())
    beyond = ordered.softmax(-1).cumsum(-1) > 0.9
    chosen = order.gather(1, ordered.argmax(-1, keepdim=True))
    return beyond.scatter(1, order, beyond), chosen, logits.max(-1), logits.amax(-1, keepdim=True)


@model("topk _softmax sort cumsum index index_add scatter scatter_add gather sum sigmoid any")
def experts(s):
    width, count, used = s.pick(256, 512, 1024, 2048), s.pick(8, 16, 60, 64, 128), s.pick(1, 2, 4, 8)
    x = s.input(math.prod(s.tokens(width)), width)
    scores = s.input(len(x), count)
    weights, chosen = (scores.softmax(-1) if s.flag() else scores.sigmoid()).topk(used, sorted=s.flag())
    weights = weights / weights.sum(-1, keepdim=True)
    flat = chosen.flatten()
    loads = flat.new_zeros(count).scatter_add_(0, flat, torch.ones_like(flat)).cumsum(0)
    mine = (flat.sort(stable=True).indices // used)[: s.rng.randint(1, len(x))]
    dense = torch.zeros_like(scores).scatter(1, chosen, weights)
    return (
        torch.zeros_like(x).index_add_(0, mine, x[mine] * weights[mine, :1]),
        dense,
        loads,
        (chosen == 0).any(1),
    )


@model("_log_softmax _log_softmax_backward_data nll_loss_forward nll_loss_backward logsumexp gather exp")
def classification_loss(s):
    logits = _logits(s)
    targets = s.indices(logits.size(1), len(logits))
    labels = targets.clone()
    labels[1 :: s.pick(3, 1000)] = -100
    weight = s.pick(None, None, s.data(logits.size(1)).abs())
    loss = F.cross_entropy(logits, labels, weight, reduction=s.pick("mean", "sum", "none"))
    return loss, logits.logsumexp(-1), logits.log_softmax(-1).gather(1, targets[:, None]).exp()


@model(
    "nll_loss2d_forward _log_softmax _log_softmax_backward_data argmax mse_loss mse_loss_backward"
    " smooth_l1_loss binary_cross_entropy_with_logits log clamp"
)
def dense_losses(s):
    batch, classes, side = s.pick(1, 2, 4), s.pick(3, 4, 19, 21), s.pick(32, 64, 96)
    x = s.in_format(s.input(batch, classes, side, side))
    target, reduction = s.data(*x.shape), s.pick("mean", "mean", "sum", "none")
    losses = F.mse_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits
    labelled = F.cross_entropy(
        x, s.indices(classes, batch, side, side), ignore_index=255, reduction=reduction
    )
    entropy = x.sigmoid().clamp(1e-4, 1 - 1e-4).log()
    return [loss(x, target.sigmoid(), reduction=reduction) for loss in losses], labelled, x.argmax(1), entropy


@model("convolution convolution_backward")
def image_convolution(s):
    x = s.feature_map(2)
    x = s.pick(x, x, x, x.chunk(2, 1)[1])
    channels, stride = x.size(1), s.pick(1, 1, 2)
    match s.pick("dense", "dense", "pointwise", "depthwise", "grouped", "dilated", "stem", "transposed"):
        case "stem":
            side, (size, stride, padding) = (
                s.pick(32, 96, 224),
                s.pick((7, 2, 3), (3, 2, 1), (4, 4, 0), (16, 16, 0)),
            )
            image = s.in_format(s.data(s.pick(1, 2), 3, side, side))
            outputs = s.pick(192, 768) if size == 16 else s.pick(16, 32)
            return F.conv2d(image, s.weight(outputs, 3, size, size), s.maybe(outputs), stride, padding)
        case "transposed":
            size, outputs = s.pick(2, 4), channels // 2
            return F.conv_transpose2d(
                x, s.weight(channels, outputs, size, size), s.maybe(outputs), 2, size // 2 - 1
            )
        case "depthwise":
            size, outputs, groups, dilation = s.pick(3, 5, 7), channels, channels, 1
        case kind:
            size, groups = 1 if kind == "pointwise" else 3, 4 if kind == "grouped" else 1
            outputs = s.fitting(2 * channels * size**2, channels // 4 * 2 // 4 * 4, channels, 2 * channels)
            dilation = 2 if kind == "dilated" else 1
    weight = s.weight(outputs, channels // groups, size, size)
    weight = weight if x.is_contiguous() else s.in_format(weight)
    return F.conv2d(x, weight, s.maybe(outputs), stride, size // 2 * dilation, dilation, groups)


@model("convolution convolution_backward constant_pad_nd softplus cumprod")
def audio(s):
    channels, length = s.pick(
        (1, 16000), (80, 3000), (64, 1000), (128, 500), (256, 250), (512, 99), (1536, 64)
    )
    batch = s.pick(1, 2)
    x = s.input(batch, channels, length) if s.flag() else s.input(batch, length, channels).mT
    if channels > 1 and (channels > 512 or s.flag()):
        size = s.pick(4, 15, 31)
        y = F.conv1d(F.pad(x, (size - 1, 0)), s.weight(channels, 1, size), s.maybe(channels), groups=channels)
        return F.softplus(y), y.detach().sigmoid().cumprod(-1)
    size, stride = (10, 5) if channels == 1 else s.pick((3, 1), (3, 2), (7, 1))
    return F.conv1d(x, s.weight(64, channels, size), s.maybe(64), stride, size // 2)


@model("convolution convolution_backward max_pool3d_with_indices avg_pool3d native_batch_norm")
def video(s):
    channels, frames, side = s.pick((3, 8, 56), (16, 8, 28), (32, 16, 16), (64, 4, 14))
    x = s.input(s.pick(1, 2), channels, frames, side, side)
    x = x.contiguous(memory_format=s.pick(torch.contiguous_format, torch.channels_last_3d))
    size = s.pick((3, 3, 3), (1, 3, 3), (3, 1, 1))
    y = F.conv3d(x, s.weight(16, channels, *size), s.maybe(16), s.pick(1, (1, 2, 2)), [n // 2 for n in size])
    y = F.batch_norm(y, s.data(16), s.data(16).abs(), s.input(16), s.input(16), s.training)
    return F.max_pool3d(y, (1, 2, 2)), F.avg_pool3d(y.float(), 2)


@model(
    "native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward relu"
    " threshold_backward add silu silu_backward hardswish hardtanh leaky_relu"
)
def image_norms(s):
    x = s.feature_map()
    channels = x.size(1)
    # Mixed precision keeps the parameters of batch norm in float32.
    kept = torch.float32 if s.dtype.itemsize == 2 and s.flag() else s.dtype
    mean, variance, weight, bias = (s.data(channels).abs().to(kept) for _ in range(4))
    y = F.batch_norm(
        x, mean, variance, weight.requires_grad_(s.training), bias.requires_grad_(s.training), s.training
    )
    y += x
    groups = s.pick(*[n for n in (1, 8, 32) if channels % n == 0])
    grouped = F.group_norm(x, groups, s.input(channels), s.input(channels))
    others = F.hardswish(x), F.relu6(x), F.leaky_relu(x, 0.2)
    return F.relu(y, inplace=s.flag()), F.silu(grouped), others


@model(
    "max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool2d avg_pool2d_backward mean mul sigmoid"
    " sigmoid_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward adaptive_max_pool2d sum"
)
def pooling(s):
    x, window, bins = s.feature_map(), s.pick((3, 2, 1), (2, 2, 0), (3, 1, 1), (5, 1, 2)), s.pick(2, 3, 6, 7)
    pooled = (
        F.max_pool2d(x, *window, ceil_mode=s.flag()),
        F.avg_pool2d(x, *window, count_include_pad=s.flag()),
    )
    excited = x * x.mean((2, 3), keepdim=True).sigmoid()
    return pooled, F.adaptive_avg_pool2d(x, bins), F.adaptive_max_pool2d(x, bins), excited


@model(
    "upsample_nearest2d upsample_nearest2d_backward upsample_bilinear2d upsample_bilinear2d_backward"
    " upsample_bicubic2d cat pixel_shuffle"
)
def upsampling(s):
    x = s.feature_map(8)[:, :32]
    x = s.pick(x, s.in_format(x))
    size, corners = s.pick([2 * n for n in x.shape[2:]], (37, 37), (48, 64)), s.flag()
    near = F.interpolate(x, size)
    smooth = F.interpolate(x, size, mode="bilinear", align_corners=corners)
    cubic = F.interpolate(x.detach(), size, mode="bicubic", align_corners=corners)
    return torch.cat([near, smooth], 1), cubic, F.pixel_shuffle(x, 2)


@model("grid_sampler_2d reflection_pad2d constant_pad_nd roll flip im2col repeat tanh tanh_backward")
def warping(s):
    x = s.feature_map(2)
    flow = s.input(len(x), 2, *x.shape[2:]).tanh().permute(0, 2, 3, 1)
    warped = F.grid_sample(
        x.detach(), flow.detach(), padding_mode=s.pick("zeros", "border"), align_corners=s.flag()
    )
    windows = x.permute(0, 2, 3, 1).roll((-3, -3), (1, 2))
    padded = F.pad(x, (1, 1, 1, 1), "reflect"), F.pad(x, (0, 1, 0, 1))
    return flow, warped, windows, padded, x.flip(-1), F.unfold(x, 2, stride=2), x[:1].repeat(2, 1, 1, 1)


@model("sigmoid sigmoid_backward tanh tanh_backward addmm mul stack")
def recurrent(s):
    batch, width = s.pick(1, 20, 32, 64, 128), s.pick(128, 200, 256, 512)
    state, cell, weight, outputs = (
        s.input(batch, width),
        s.input(batch, width),
        s.weight(width, 4 * width),
        [],
    )
    for x in s.input(batch, 2, 4 * width).unbind(1):
        enter, forget, new, leave = torch.addmm(x, state, weight).chunk(4, 1)
        cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
        outputs.append(state := leave.sigmoid() * cell.tanh())
    return torch.stack(outputs, 1)


@model(
    "_foreach_add _foreach_mul _foreach_lerp _foreach_addcmul _foreach_addcdiv _foreach_sqrt _foreach_norm"
    " addcmul addcdiv lerp sqrt linalg_vector_norm maximum"
)
def optimizer(s):
    """Gradient clipping, then AdamW by lists or by single tensors, and a moving average of the weights."""
    width = s.pick(64, 128, 256, 384)
    layer = s.pick(
        [(width, width), (width,)], [(3 * width, width), (3 * width,)], [(width, 32, 3, 3), (width,)]
    )
    shapes = layer * s.fitting(4 * math.prod(layer[0]), 1, 2, 6, 24)
    weights, gradients, means, squares = ([s.data(*shape) for shape in shapes] for _ in range(4))
    squares = [x.abs_() for x in squares]
    if s.flag():
        torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
        torch._foreach_mul_(weights, 0.9)
        torch._foreach_lerp_(means, gradients, 0.1)
        torch._foreach_addcmul_(squares, gradients, gradients, 0.05)
        torch._foreach_addcdiv_(weights, means, torch._foreach_sqrt(squares), [-0.01] * len(shapes))
        torch._foreach_add_(weights, gradients, alpha=-0.1)
        return
    for weight, gradient, mean, square in list(zip(weights, gradients, means, squares, strict=True))[:2]:
        torch.linalg.vector_norm(gradient)
        peak = square.clone()
        torch.maximum(peak, square.addcmul_(gradient, gradient, value=0.05), out=peak)
        weight.addcdiv_(mean.lerp_(gradient, 0.1), peak.sqrt(), value=-0.01)
