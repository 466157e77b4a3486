"""Samplers that have no OpInfo: how to call each, and its law."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import special

from torchstone.operators import Array, Data, Mismatch, Ranks, anything, array, check_true
from torchstone.operators.random.distribution_oracles import bernoulli_law, integer_law, uniform_law
from torchstone.operators.random.dropout_oracles import dropout
from torchstone.operators.random.law import Law, Rng, continuous, spread

Upload = Callable[[Array], torch.Tensor]

_COUNT = 2**16 + 3
_FLOAT = torch.float32


@dataclass(frozen=True)
class Sampler:
    draw: Callable[[Upload, torch.device], torch.Tensor]
    law: Law

    @property
    def dtypes(self) -> list[torch.dtype]:
        return [self.law.template.dtype]


def _full(value: float, dtype: torch.dtype = _FLOAT) -> Array:
    return array(np.full(_COUNT, value), dtype)


def _rand() -> Sampler:
    return Sampler(lambda _, device: torch.rand(_COUNT, device=device), uniform_law([_COUNT], _FLOAT))


def _random(dtype: torch.dtype, high: int) -> Sampler:
    """Without limits, all values from 0 that the dtype holds."""
    return Sampler(lambda upload, _: upload(_full(0, dtype)).random_(), integer_law([_COUNT], dtype, 0, high))


def _random_within(*limits: int) -> Sampler:
    """One limit is the upper one."""
    law = integer_law([_COUNT], _FLOAT, *(0, *limits)[-2:])
    return Sampler(lambda upload, _: upload(_full(0)).random_(*limits), law)


def _bernoulli(dtype: torch.dtype) -> Sampler:
    law = bernoulli_law([_COUNT], dtype, 0.3)
    return Sampler(lambda upload, _: upload(_full(1, dtype)).bernoulli_(0.3), law)


def _bernoulli_of_tensor() -> Sampler:
    p = array(np.arange(_COUNT) % 5 / 4, _FLOAT)
    law = bernoulli_law([_COUNT], _FLOAT, p.data)
    return Sampler(lambda upload, _: upload(_full(7)).bernoulli_(upload(p)), law)


def _counts(cdf: Callable[[Data], Data], draw: Callable[[Upload, Any], torch.Tensor]) -> Sampler:
    def support(got: Data) -> Iterator[Mismatch | None]:
        yield check_true("each value is a count", np.isfinite(got) & (got >= 0) & (got == np.rint(got)))

    def ranks(got: Data, rng: Rng) -> Ranks:
        below = np.where(got > 0, cdf(got - 1), 0)
        return spread(below, cdf(got) - below, rng, _FLOAT)

    return Sampler(draw, Law(anything([_COUNT], _FLOAT), support, ranks))


def _poisson(rate: float) -> Sampler:
    return _counts(lambda k: special.pdtr(k, rate), lambda upload, _: torch.poisson(upload(_full(rate))))


def _binomial(trials: int, p: float) -> Sampler:
    return _counts(
        lambda k: special.bdtr(np.minimum(k, trials), trials, p),
        lambda upload, _: torch.binomial(upload(_full(trials)), upload(_full(p))),
    )


def _gamma(shape: float) -> Sampler:
    law = continuous(
        [_COUNT],
        _FLOAT,
        lambda x: special.gammainc(shape, np.maximum(x, 0)),
        lambda x: 2.0**-18 * x,
        lambda x, _: (x > 0) & np.isfinite(x),
        "finite and above 0",
    )
    return Sampler(lambda upload, _: torch._standard_gamma(upload(_full(shape))), law)


def _dirichlet(a: float, b: float) -> Sampler:
    """The first of two shares has the beta distribution."""
    law = continuous(
        [_COUNT],
        _FLOAT,
        lambda x: special.betainc(a, b, np.clip(x, 0, 1)),
        lambda x: 2.0**-18 * x,
        lambda x, _: (x > 0) & (x <= 1),
        "above 0 and at most 1",
    )
    concentrations = array(np.tile([a, b], (_COUNT, 1)), _FLOAT)
    return Sampler(lambda upload, _: torch._sample_dirichlet(upload(concentrations)).cpu()[:, 0], law)


def _native_dropout() -> Sampler:
    """A mask that disagrees with the result spoils it."""
    x = array(1 + np.arange(_COUNT) % 97 / 8, _FLOAT)

    def draw(upload: Upload, device: torch.device) -> torch.Tensor:
        result, mask = (tensor.cpu() for tensor in torch.native_dropout(upload(x), 0.3, True))
        return torch.where((result != 0) == mask, result, -1)

    return Sampler(draw, dropout(x, 0.3))


def _permutation(count: int = 2**12 + 3) -> Sampler:
    """Each element's rank among those up to it is uniform, and independent of the others."""

    def support(got: Data) -> Iterator[Mismatch | None]:
        yield check_true("each index occurs once", np.sort(got) == np.arange(count))

    def ranks(got: Data, rng: Rng) -> Ranks:
        seen = np.arange(1, count + 1)
        smaller = np.array([np.count_nonzero(got[:place] < value) for place, value in enumerate(got)])
        return spread(smaller / seen, 1 / seen, rng, torch.int64)

    law = Law(anything([count], torch.int64), support, ranks)
    return Sampler(lambda _, device: torch.randperm(count, device=device), law)


#: Parameters lie on both sides of where samplers change their method.
SAMPLERS: dict[str, Callable[[], Sampler]] = {
    "rand": _rand,
    "randperm": _permutation,
    "native_dropout": _native_dropout,
    "random_/bool": partial(_random, torch.bool, 2),
    "random_/uint8": partial(_random, torch.uint8, 2**8),
    "random_/int32": partial(_random, torch.int32, 2**31),
    "random_/int64": partial(_random, torch.int64, 2**63),
    "random_/to": partial(_random_within, 13),
    "random_/from": partial(_random_within, -5, 200),
    "bernoulli_/bool": partial(_bernoulli, torch.bool),
    "bernoulli_/float32": partial(_bernoulli, _FLOAT),
    "bernoulli_/tensor": _bernoulli_of_tensor,
    **{f"poisson/{rate}": partial(_poisson, rate) for rate in (0.5, 25.0)},
    **{f"binomial/{trials}": partial(_binomial, trials, 0.25) for trials in (7, 200)},
    **{f"gamma/{shape}": partial(_gamma, shape) for shape in (0.5, 4.0)},
    "dirichlet": partial(_dirichlet, 0.75, 3.0),
}
