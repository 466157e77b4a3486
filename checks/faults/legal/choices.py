"""Other choices where PyTorch leaves one: ties, signs and phases, random streams and NaN payloads."""

from functools import partial

import torch
from torch.nn import functional as F

from faults.effects import changes, gives
from faults.kit import *
from faults.registry import declare


def from_the_end(position):
    """The operator looks along its dimension from the other end."""

    def effect(k):
        result = k.run([(k.self, k.self.flip(k.dim))])
        indices = k.outputs(result)[position]
        indices.copy_(k.self.size(k.dim) - 1 - indices)
        return result

    return effect


def has_line(k):
    return k.self.ndim and not k.is_written(k.self)


def unsorted_backwards(k):
    result = k.run()
    for y in k.outputs(result):
        y.copy_(y.flip(k.dim))
    return result


legal = partial(declare, "ties", legal=True)
legal(
    "unstable-sort",
    "sort.values_stable",
    lambda k: has_line(k) and not k.stable,
    from_the_end(1),
    lambda: ones(4).sort(),
)
legal("topk", "topk", has_line, from_the_end(1), lambda: ones(4).topk(2))
legal("topk-unsorted", "topk", lambda k: not k.sorted, unsorted_backwards, lambda: t(9).topk(3, sorted=False))
legal("kthvalue", "kthvalue", has_line, from_the_end(1), lambda: ones(4).kthvalue(1))
legal("median", "median.dim_values", has_line, from_the_end(1), lambda: ones(4).median(0))
legal(
    "first-write-wins",
    "index_copy",
    lambda k: k.index.ndim and k.source.ndim,
    lambda k: k.run(index=k.index.flip(0), source=k.source.flip(k.dim)),
    lambda: t(2).index_copy(0, v([0, 0]), t(2)),
)
legal(
    "first-scatter-wins",
    "scatter.src_out",
    lambda k: k.index.shape == k.src.shape,
    lambda k: k.run(index=k.index.flip(k.dim), src=k.src.flip(k.dim)),
    lambda: t(2).scatter(0, v([0, 0]), t(2)),
)


def rephased(columns, rows=None, unit=1j):
    """Every other vector times a unit, and the matching row of another factor times its inverse."""

    def effect(k):
        result = k.run()
        factors = k.outputs(result)
        phase = unit if factors[columns].is_complex() else -1
        count = (
            factors[columns].size(-1)
            if rows is None
            else min(factors[columns].size(-1), factors[rows].size(-2))
        )
        factors[columns][..., :count:2] *= phase
        if rows is not None:
            factors[rows][..., :count:2, :] /= phase
        return result

    return effect


legal = partial(declare, "phase", legal=True)
legal(
    "svd",
    "_linalg_svd",
    lambda k: k.compute_uv,
    rephased(0, 2),
    lambda: torch.linalg.svd(t(3, 3)),
    ops="linalg.svd",
)
legal(
    "eigh",
    "_linalg_eigh",
    lambda k: k.compute_v,
    rephased(1),
    lambda: torch.linalg.eigh(t(3, 3)),
    ops="linalg.eigh",
)
legal("eig", "linalg_eig", None, rephased(1, unit=-1), lambda: torch.linalg.eig(t(3, 3)), ops="linalg.eig")
legal(
    "qr",
    "linalg_qr",
    lambda k: k.mode != "r",
    rephased(0, 1, -1),
    lambda: torch.linalg.qr(t(3, 3)),
    ops="linalg.qr",
)


def uniform(y, k):
    return torch.rand(y.shape, dtype=f64, generator=k.generator)


def by_quantiles(y, k):
    return k.mean + k.std * torch.special.ndtri(uniform(y, k))


def real(k):
    return k.type.is_floating_point


legal = partial(declare, "stream", legal=True)
legal(
    "normal-by-quantiles",
    "normal_",
    real,
    changes(by_quantiles),
    lambda: ones(9).normal_(),
    ops="normal randn",
)
legal(
    "uniform-backwards",
    "uniform_",
    None,
    changes(lambda y, k: y.flatten().flip(0).view(y.shape)),
    lambda: ones(9).uniform_(),
    ops="uniform",
)
legal(
    "exponential-from-the-other-end",
    "exponential_",
    None,
    changes(lambda y, k: -uniform(y, k).log() / k.lambd),
    lambda: ones(9).exponential_(),
    ops="exponential multinomial",
)


def other_nan(y, k):
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[y.itemsize]
    return torch.where(y.isnan(), torch.tensor(-1, dtype=bits).view(y.dtype), y)


legal = partial(declare, "nan", legal=True)
legal(
    "payload-of-arithmetic",
    "sqrt add.out",
    real,
    changes(other_nan),
    lambda: v([NAN]).sqrt().signbit(),
    ops="sqrt add",
)
legal("payload-of-reductions", "amax", real, changes(other_nan), lambda: v([NAN]).amax().signbit())
legal(
    "zero-derivative-times-nan",
    "threshold_backward",
    None,
    gives(lambda k: k.grad_output * (k.self > k.threshold)),
    lambda: grad(torch.relu, v([-1.0]), seed=lambda x: x * NAN),
    ops="nn.functional.relu",
)
legal(
    "clamped-derivative-times-nan",
    "hardtanh_backward",
    None,
    gives(lambda k: k.grad_output * ((k.self > k.min_val) & (k.self < k.max_val))),
    lambda: grad(F.hardtanh, v([-2.0]), seed=lambda x: x * NAN),
    ops="nn.functional.hardtanh",
)
