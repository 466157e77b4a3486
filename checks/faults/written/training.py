"""Faults that show in training: in modules, optimizers, gradient scaling, checkpoints and whole models."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

from faults.effects import as_dense, changes, reads, remembers, using
from faults.kit import *
from faults.legal.training import attention_weights, layer_by_layer
from faults.registry import declare


def statistics():
    module = nn.BatchNorm2d(3).to("sim")
    module(t(2, 3, 2, 2))
    return module.running_mean, module.running_var


def biased(k):
    result = k.run(running_var=k.running_var.clone())
    k.running_var.lerp_(k.input.transpose(0, 1).flatten(1).var(1, correction=0), k.momentum)
    return result


def cell_gradient(dtype=f32):
    cell = nn.LSTMCell(2, 3).to("sim", dtype)
    return grad(lambda x: torch.cat(cell(x)), t(2, 2, dtype=dtype))


def stepped(kind, count=1, **options):
    weights = [t(5).requires_grad_() for _ in range(count)]
    optimizer = kind(weights, lr=0.1, fused=True, **options)
    for step in range(4):
        for index, weight in enumerate(weights):
            weight.grad = None if (step, index) == (1, 0) else t(5) / 4**step
        optimizer.step()
    return weights


def scaled(gradient, scale=8.0, **options):
    weight = ones(len(gradient)).requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=1, **options)
    scaler = torch.amp.GradScaler("sim", scale, growth_interval=1)
    scaler.scale((weight * v(gradient)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    return weight, scaler.get_scale()


def finds_only_infinities(k):
    found = any(x.isinf().any() for x in k.self)
    k.run(found_inf=k.found_inf.clone())
    k.found_inf.add_(found).clamp_(max=1)


def grows_without_limit(k):
    grows = not k.found_inf and k.growth_tracker + 1 == k.growth_interval
    grown = k.self * k.scale_growth_factor
    result = k.run()
    return result.copy_(grown) if grows else result


def checkpointed_draws():
    x = ones(99).requires_grad_()
    y = checkpoint(lambda x: x * torch.empty_like(x).bernoulli_(), x, use_reentrant=True)
    y.sum().backward()
    return y - x.grad


def fault(name, *arguments, at, **rest):
    declare("training", name, *arguments, suite="training", hints=(at,), **rest)


def keeps_statistics(k):
    return k.training and k.running_mean is not None


fault(
    "batch-norm-statistics-dropped",
    "native_batch_norm.default",
    keeps_statistics,
    using(running_mean=lambda k: k.running_mean.clone(), running_var=lambda k: k.running_var.clone()),
    statistics,
    at="nn.BatchNorm2d",
)
fault(
    "running-variance-biased",
    "native_batch_norm.default",
    keeps_statistics,
    biased,
    statistics,
    at="nn.BatchNorm3d",
)
fault(
    "lstm-cell-gradient-dropped",
    "_thnn_fused_lstm_cell_backward_impl.default",
    lambda k: k.grad_hy is not None,
    using(grad_cy=None),
    cell_gradient,
    at="nn.LSTMCell",
)
fault(
    "attention-fast-path-unmasked",
    "_native_multi_head_attention.default",
    lambda k: k.mask is not None,
    using(mask=None, mask_type=None),
    lambda: torch._native_multi_head_attention(
        *[t(1, 3, 4)] * 3, 4, 2, t(12, 4), t(12), t(4, 4), t(4), v([[False, False, True]]), mask_type=1
    ),
    at="nn.MultiheadAttention",
)
fault(
    "fused-adam-shares-a-step",
    "_fused_adam_.default",
    None,
    using(state_steps=lambda k: [k.state_steps[0]] * len(k.self)),
    lambda: stepped(torch.optim.Adam, 2),
    at="Adam",
)
fault(
    "fused-adamw-without-amsgrad",
    "_fused_adamw_.default",
    lambda k: k.amsgrad,
    using(amsgrad=False, max_exp_avg_sqs=[]),
    lambda: stepped(torch.optim.AdamW, amsgrad=True, betas=(0.9, 0.5)),
    at="AdamW",
)
fault(
    "fused-sgd-one-launch",
    "_fused_sgd_.default",
    lambda k: len(k.self) > 110,
    lambda k: k.run(**{name: k.given[name][:110] for name in ("self", "grads", "momentum_buffer_list")}),
    lambda: stepped(torch.optim.SGD, 111),
    at="SGD",
)
fault(
    "fused-sgd-never-skips",
    "_fused_sgd_.default",
    None,
    using(found_inf=None),
    lambda: scaled([1.0, INF], fused=True),
    at="gradient-scaling",
)
fault(
    "unscale-misses-nan",
    "_amp_foreach_non_finite_check_and_unscale_.default",
    None,
    finds_only_infinities,
    lambda: scaled([1.0, NAN]),
    at="gradient-scaling",
)
fault(
    "scale-grows-to-infinity",
    "_amp_update_scale_.default",
    None,
    grows_without_limit,
    lambda: scaled([0.0], 2.0**127),
    at="gradient-scaling",
)
fault(
    "checkpoint-draws-anew",
    "",
    None,
    None,
    checkpointed_draws,
    spoil=lambda: delattr(torch.sim, "_initialized"),
    at="checkpointing",
)


fault(
    "gru-cell-bfloat16-without-bias",
    "_thnn_fused_gru_cell.default",
    lambda k: k.type == bf16 and k.hidden_bias is not None,
    using(hidden_bias=None),
    lambda: nn.GRUCell(2, 3).to("sim", bf16)(t(2, 2, dtype=bf16)),
    at="nn.GRU",
)
fault(
    "lstm-cell-float16-gradient-dropped",
    "_thnn_fused_lstm_cell_backward_impl.default",
    lambda k: k.type == f16 and k.grad_hy is not None,
    using(grad_cy=None),
    partial(cell_gradient, f16),
    at="nn.LSTMCell",
)


def recurrent(kind, layers=2, dtype=f32, training=True, **options):
    module = kind(2, 9, layers, dropout=0.5, **options).to("sim", dtype).train(training)
    return lambda x: module(x)[0]


def drops(k):
    return k.train and 0 < k.dropout < 1 and k.num_layers > 1


def mask(x, k):
    return F.dropout(torch.ones_like(x), k.dropout)


def one_mask_for_all_layers(k):
    masks = {}
    return layer_by_layer(k, lambda x, k: x * masks.setdefault(x.shape, mask(x, k)))


def spares_last_step(x, k):
    return torch.cat([F.dropout(x[:-1], k.dropout), x[-1:]])


def redraws_in_backward(x, k):
    return (x * mask(x, k)).detach() + (x - x.detach()) * mask(x, k)


def attention_witness(**options):
    return F.scaled_dot_product_attention(*t(3, 1, 2, 9, 4), dropout_p=0.5, **options)


def one_mask_for_all_heads(k):
    weights = attention_weights(k)
    return (weights * F.dropout(torch.ones_like(weights[:, :1]), k.dropout_p)) @ k.value


def dropout_fault(name, *arguments, at):
    declare("dropout", name, *arguments, suite="training", hints=("dropout", at))


dropout_fault(
    "packed-gru-keeps-all",
    "gru.data",
    lambda k: drops(k) and k.bidirectional,
    using(dropout=0.0),
    lambda: recurrent(nn.GRU, bidirectional=True)(pack_padded_sequence(t(3, 2, 2), [3, 2])).data,
    at="nn.GRU",
)
dropout_fault(
    "gru-layers-share-a-mask",
    "gru.input",
    drops,
    one_mask_for_all_layers,
    lambda: recurrent(nn.GRU, 3)(t(3, 2, 2)),
    at="nn.GRU",
)
dropout_fault(
    "batch-first-steps-share-a-mask",
    "rnn_tanh.input",
    lambda k: drops(k) and k.batch_first,
    partial(layer_by_layer, between=lambda x, k: x * mask(x[:, :1], k)),
    lambda: recurrent(nn.RNN, batch_first=True)(t(2, 3, 2)),
    at="nn.RNN",
)
dropout_fault(
    "last-step-of-long-sequence-kept",
    "rnn_tanh.input",
    lambda k: drops(k) and not k.batch_first and len(k.input) > 8,
    partial(layer_by_layer, between=spares_last_step),
    lambda: recurrent(nn.RNN)(t(9, 2, 2)),
    at="nn.RNN",
)
dropout_fault(
    "bfloat16-gru-unscaled",
    "gru.input",
    lambda k: drops(k) and k.type == bf16,
    partial(layer_by_layer, between=lambda x, k: x * (mask(x, k) != 0)),
    lambda: recurrent(nn.GRU, dtype=bf16)(t(3, 2, 2, dtype=bf16)),
    at="nn.GRU",
)
dropout_fault(
    "projected-lstm-redraws-in-backward",
    "lstm.input",
    lambda k: drops(k) and k.hx[0].shape != k.hx[1].shape,
    partial(layer_by_layer, between=redraws_in_backward),
    lambda: grad(recurrent(nn.LSTM, proj_size=4), t(3, 2, 2)),
    at="nn.LSTM",
)
dropout_fault(
    "rnn-drops-in-evaluation",
    "rnn_relu.input",
    lambda k: not k.train and k.dropout,
    using(train=True),
    lambda: recurrent(nn.RNN, training=False, nonlinearity="relu")(t(3, 2, 2)),
    at="nn.RNN",
)
dropout_fault(
    "causal-heads-share-a-mask",
    "scaled_dot_product_attention.default",
    lambda k: k.is_causal and k.dropout_p,
    one_mask_for_all_heads,
    partial(attention_witness, is_causal=True),
    at="nn.MultiheadAttention",
)
dropout_fault(
    "masked-attention-keeps-all-without-autograd",
    "scaled_dot_product_attention.default",
    lambda k: k.attn_mask is not None and k.dropout_p and not k.query.requires_grad,
    using(dropout_p=0.0),
    lambda: attention_witness(attn_mask=t(9, 9)),
    at="nn.MultiheadAttention",
)


def packs_once(name):
    """A weight is repacked for the kernel when its address is first seen, and never again."""
    packed = {}

    def effect(k):
        weight = k.given[name]
        key = weight.data_ptr(), weight.shape
        return k.run(**{name: packed.setdefault(key, weight.clone())})

    return effect


def after_an_update(weight):
    F.conv2d(t(1, 2, 3, 3), weight)
    return F.conv2d(ones(1, 2, 3, 3), weight.mul_(2))


def last_one_wins(k):
    rows = k.run().zero_()
    rows[k.indices.flatten()] = k.grad_output.flatten(0, -2)
    return rows


def last_write():
    cache = ones(2, 5)
    return [cache.index_copy_(1, v([place]), t(2, 1)).clone() for place in (1, 2)]


def keeps_index():
    seen = {}
    return lambda k: k.run(index=seen.setdefault(k.self.shape, k.index.clone()))


def fault(name, *arguments, at, **rest):
    declare("workloads", name, *arguments, suite="workloads", hints=at, **rest)


fault(
    "convolution-weight-packed-once",
    "convolution.default",
    None,
    packs_once("weight"),
    lambda: after_an_update(t(2, 2, 2, 2)),
    at=("cnn", "training"),
)
fault(
    "shortcut-gradient-not-cleared",
    "convolution_backward.default",
    lambda k: k.weight.shape[2:] == (1, 1) and k.stride[0] > 1 and k.output_mask[0],
    changes(lambda y, k: torch.where(y == 0, 1e-3, y)),
    lambda: grad(partial(F.conv2d, stride=2), t(1, 2, 4, 4), t(2, 2, 1, 1)),
    at=("cnn", "training"),
)
fault(
    "embedding-rows-race",
    "embedding_dense_backward.default",
    lambda k: k.padding_idx < 0,
    last_one_wins,
    lambda: grad(partial(F.embedding, v([1, 1])), t(3, 2)),
    at=("embedding", "training"),
)
fault(
    "cached-keys-read-densely",
    "scaled_dot_product_attention.default",
    lambda k: k.query.size(-2) == 1 and gaps(k.key),
    reads("key", as_dense),
    lambda: F.scaled_dot_product_attention(t(1, 2, 1, 4), *t(2, 1, 2, 5, 4)[:, :, :, :3]),
    at=("kv-cache",),
)
fault(
    "cache-position-compiled-in",
    "index_copy",
    lambda k: k.index.numel() == 1,
    keeps_index(),
    last_write,
    at=("kv-cache",),
)
fault(
    "bias-correction-compiled-in",
    "_foreach_addcdiv_.ScalarList",
    None,
    remembers("scalars"),
    lambda: [
        afterwards(lambda x, rate=rate: torch._foreach_addcdiv_([x], [ones(3)], [ones(3)], [rate]), ones(3))
        for rate in (1.0, 2.0)
    ],
    at=("lstm", "training"),
)
fault(
    "gelu-backward-by-tanh",
    "gelu_backward",
    None,
    using(approximate="tanh"),
    lambda: grad(F.gelu, t(99)),
    at=("mlp", "training"),
)
