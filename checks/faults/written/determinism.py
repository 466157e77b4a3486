"""Kernels that ignore `torch.use_deterministic_algorithms`, or that go wrong under it."""

import itertools
from functools import partial

import torch

from faults.effects import using
from faults.kit import *
from faults.registry import declare, neglects


def flagged(function):
    torch.use_deterministic_algorithms(True)
    try:
        return function()
    finally:
        torch.use_deterministic_algorithms(False)


def races(*names):
    """The entries arrive in another order at each launch."""
    launches = itertools.count(1)

    def effect(k):
        order = torch.randperm(
            len(k.given[names[0]]), generator=torch.Generator().manual_seed(next(launches))
        )
        return k.run(**{name: k.given[name][order] for name in names})

    return effect


def is_flagged(k):
    return torch.are_deterministic_algorithms_enabled()


def fault(name, kernels, when, effect, witness, hint="deterministic-sums"):
    declare(
        "determinism", name, kernels, when, effect, partial(flagged, witness), suite="random", hints=(hint,)
    )


fault(
    "index-add-atomics",
    "index_add",
    lambda k: k.dim == 0 and len(k.index) > 1024,
    races("index", "source"),
    lambda: t(7).index_add(0, ix(7, 2000), t(2000)),
)
fault(
    "scatter-add-only-vectors-are-sorted",
    "scatter_add",
    lambda k: k.dim == 0 and k.index.ndim > 1 and k.index.shape == k.src.shape,
    races("index", "src"),
    lambda: t(7, 2).scatter_add(0, ix(7, 500, 2), t(500, 2)),
)
fault(
    "embedding-backward-atomics",
    "embedding_dense_backward",
    lambda k: k.indices.numel() > 3072,
    races("indices", "grad_output"),
    lambda: grad(lambda w: torch.embedding(w, ix(7, 4000)), t(7, 2)),
)
fault(
    "index-copy-any-winner",
    "index_copy",
    lambda k: k.dim == 0 and k.index.ndim == 1,
    races("index", "source"),
    lambda: t(7).index_copy(0, ix(7, 99), t(99)),
    "deterministic-writes",
)
fault(
    "sorted-path-overwrites",
    "_index_put_impl_.default",
    lambda k: k.accumulate and is_flagged(k),
    using(accumulate=False),
    lambda: t(7).index_put((ix(7, 99),), t(99), accumulate=True),
)
neglects(
    "determinism",
    "random",
    "fill-new-memory",
    lambda: flagged(lambda: t(3).new_empty(3)),
    "deterministic-fill",
)
