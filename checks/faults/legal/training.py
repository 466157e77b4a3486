"""A device that differs from the CPU in many legal ways at once, as a real one does, under whole models."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

from faults.effects import gives, off_by
from faults.kit import *
from faults.legal import arithmetic
from faults.registry import declare
from torchstone.core.arrays import map_leaves


def affine(k):
    return k.alpha * arithmetic.split_k(k.mat1, k.mat2) + (k.beta * k.self if k.beta else 0)


def adam_in_single(k):
    """A device without float64 gets its hyperparameters rounded."""
    return k.run(**{name: torch.tensor(k.given[name]).item() for name in ("lr", "beta1", "beta2", "eps")})


def plain_convolution(k):
    return k.groups == 1 and not k.transposed and k.input.size(1) > 1


#: For each kernel, what it does and whether it can.
DEVIATIONS = {
    "mm": (gives(lambda k: arithmetic.split_k(k.self, k.mat2)), None),
    "bmm": (gives(lambda k: arithmetic.split_k(k.self, k.mat2)), None),
    "addmm": (gives(affine), None),
    "convolution": (gives(arithmetic.split_channels), plain_convolution),
    "sum.IntList_out": (arithmetic.reduces(arithmetic.sequential), lambda k: k.self.ndim),
    "_softmax": (gives(arithmetic.online_softmax), None),
    **{name: (arithmetic.at_the_limit(name, 2), None) for name in ("exp", "tanh", "rsqrt", "sigmoid")},
    **dict.fromkeys(
        ("gelu", "silu", "_log_softmax", "native_batch_norm", "native_layer_norm"), (off_by(4), None)
    ),
    **dict.fromkeys(("_fused_adam", "_fused_adamw"), (adam_in_single, None)),
}
KERNELS = " ".join(DEVIATIONS)


def deviation(k):
    name = k.signature.name
    return DEVIATIONS.get(name) or DEVIATIONS[name.partition(".")[0].removesuffix("_")]


def applies(k):
    return arithmetic.all_single(k) and arithmetic.is_float(k) and (deviation(k)[1] or bool)(k)


def witness():
    return F.linear(t(9, 99), t(9, 99), t(9)).tanh()


def cut_to_tf32(k):
    factors = [name for name in ("mat1", "mat2", "input", "weight") if name in k.given]
    return arithmetic.in_tf32(*factors, *["self"] * (factors == ["mat2"]))(k)


legal = partial(declare, "models", legal=True, witness=witness)
for suite in ("training", "workloads"):
    legal(f"all-at-once-in-{suite}", KERNELS, applies, lambda k: deviation(k)[0](k), suite=suite)
legal(
    "tf32-in-workloads",
    "mm bmm addmm convolution",
    arithmetic.all_single,
    cut_to_tf32,
    suite="workloads",
    declaration="tf32",
)


def layer_by_layer(k, between):
    """A recurrent kernel that applies `between(x, k)` in the place of dropout."""
    states = [x.chunk(k.num_layers) for x in (k.hx if isinstance(k.hx, list) else [k.hx])]
    count, name = len(k.params) // k.num_layers, "data" if "data" in k.given else "input"
    x, finals = k.given[name], []
    for layer, state in enumerate(zip(*states, strict=True)):
        x, *final = k.compute(
            **{name: between(x, k) if layer else x},
            hx=list(state) if isinstance(k.hx, list) else state[0],
            params=k.params[layer * count : (layer + 1) * count],
            num_layers=1,
        )
        finals.append(final)
    return x, *map(torch.cat, zip(*finals, strict=True))


def attention_weights(k):
    """Each step rounds to the operands' dtype."""
    scores = k.query @ k.key.mT * (k.scale or k.query.size(-1) ** -0.5)
    if k.is_causal:
        scores = scores.masked_fill(ones(*scores.shape[-2:], dtype=torch.bool).triu(1), -INF)
    if k.attn_mask is not None:
        scores = scores.where(k.attn_mask, -INF) if k.attn_mask.dtype == torch.bool else scores + k.attn_mask
    return torch._safe_softmax(scores, -1)


def by_columns(x, p):
    """Dropout from other numbers, in another order, and with its scale rounded first."""
    kept = torch.rand(x.shape[::-1], device=x.device).permute(*reversed(range(x.ndim))) >= p
    return x * (kept.to(x.dtype) * (1 / (1 - p)))


def rate(k):
    if "dropout_p" in k.given:
        return k.dropout_p
    return k.train * (k.p if "p" in k.given else k.dropout)


def other_masks(k):
    if "dropout_p" in k.given:
        return by_columns(attention_weights(k), rate(k)) @ k.value
    if "p" in k.given:
        return by_columns(k.input, rate(k))
    return layer_by_layer(k, lambda x, k: by_columns(x, rate(k)))


def in_one_kernel(k):
    """All in float32, with one rounding at the end."""
    wide = [(x, x.float()) for x in k.inputs if x.dtype in HALVES]
    return map_leaves(lambda x: x.to(k.type), k.compute(wide))


def in_steps(k):
    if "dropout_p" in k.given:
        return F.dropout(attention_weights(k), k.dropout_p) @ k.value
    product = k.input @ k.weight.t()
    return product if k.bias is None else product + k.bias


def recurrent_witness(dtype=f32):
    return nn.GRU(5, 33, 2, dropout=0.5).to("sim", dtype)(t(3, 4, 5, dtype=dtype))


RECURRENT = " ".join(
    f"{kind}.{form}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")
)
ATTENTION = "scaled_dot_product_attention.default"
for suite in ("training", "workloads"):
    legal(
        f"other-masks-in-{suite}",
        f"{RECURRENT} {ATTENTION} dropout.default",
        lambda k: 0 < rate(k) < 1,
        other_masks,
        suite=suite,
        witness=recurrent_witness,
    )
    legal(
        f"fused-16-bits-in-{suite}",
        f"{RECURRENT} lstm_cell.default gru_cell.default cross_entropy_loss.default layer_norm.default",
        lambda k: k.type in HALVES,
        in_one_kernel,
        suite=suite,
        witness=partial(recurrent_witness, bf16),
    )
    legal(
        f"unfused-16-bits-in-{suite}",
        f"{ATTENTION} linear.default",
        lambda k: k.type in HALVES,
        in_steps,
        suite=suite,
        witness=lambda: F.linear(t(9, 99, dtype=bf16), t(9, 99, dtype=bf16), t(9, dtype=bf16)),
    )
