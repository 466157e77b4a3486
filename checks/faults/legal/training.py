"""A device that differs from the CPU in many legal ways at once, as a real one does, under whole models."""

from functools import partial

import torch
from torch.nn import functional as F

from faults.effects import gives, off_by
from faults.kit import *
from faults.legal import arithmetic
from faults.registry import declare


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
