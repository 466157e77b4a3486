"""The laws accept NumPy's samplers, and refuse samplers that are slightly wrong."""

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.statistics import Ranks, independent, uniform
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators.random import distribution_oracles, dropout_oracles

COUNT = 2**16
FLOAT = torch.float32


def blank(dtype):
    return array(np.zeros(COUNT), dtype)


def refuses(law, values):
    got = array(values, law.template.dtype)
    with np.errstate(all="ignore"):
        return bool(compare(got, law.template)) or any(law.check(got))


#: A law by dtype, and a sampler with one parameter times `k`.
SAMPLERS = {
    "uniform": (
        lambda d: distribution_oracles.uniform(blank(d), -2, 3),
        lambda r, k: r.uniform(-2, 3 / k, COUNT),
    ),
    "normal": (
        lambda d: distribution_oracles.normal_in_place(blank(d), 1, 2),
        lambda r, k: r.normal(1, 2 * k, COUNT),
    ),
    "log_normal": (
        lambda d: distribution_oracles.log_normal(blank(d), 0, 1),
        lambda r, k: r.lognormal(0, k, COUNT),
    ),
    "exponential": (
        lambda d: distribution_oracles.exponential(blank(d), 4),
        lambda r, k: r.exponential(k / 4, COUNT),
    ),
    "cauchy": (
        lambda d: distribution_oracles.cauchy(blank(d), 1, 2),
        lambda r, k: 1 + 2 * k**2 * r.standard_cauchy(COUNT),
    ),
    "geometric": (
        lambda d: distribution_oracles.geometric(blank(d), 0.4),
        lambda r, k: r.geometric(0.4 * k, COUNT),
    ),
    "bernoulli": (
        lambda d: distribution_oracles.bernoulli(blank(d), 0.3),
        lambda r, k: r.random(COUNT) < 0.3 * k,
    ),
    "randint": (
        lambda d: distribution_oracles.randint_like(blank(d), -3, 9),
        lambda r, k: r.integers(-3, int(9 / k), COUNT),
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_distributions(name):
    law, sample = SAMPLERS[name]
    rng = np.random.default_rng(0)
    for dtype in dtypes.FLOATS:
        values = sample(rng, 1)
        assert not refuses(law(dtype), values)
    assert refuses(law(FLOAT), sample(rng, 1.08))


def test_one_skipped_element_shows():
    values = np.random.default_rng(0).normal(size=COUNT)
    values[-1] = np.nan
    assert refuses(distribution_oracles.randn(COUNT), values)


def test_a_normal_without_its_tails_shows():
    assert refuses(distribution_oracles.randn(COUNT), np.random.default_rng(0).normal(size=COUNT).clip(-3, 3))


def test_wide_integers_through_floats_show():
    values = np.random.default_rng(0).integers(0, 2**62, COUNT)
    law = distribution_oracles.randint(2**62, (COUNT,))
    assert not refuses(law, values)
    assert refuses(law, values.astype(float).astype(np.int64))


def test_multinomial_without_replacement():
    weights = np.tile([4.0, 0, 1, 2, 3], (4096, 1))
    keys = weights / np.random.default_rng(0).exponential(size=weights.shape)
    picks, law = np.argsort(-keys)[:, :3], distribution_oracles.multinomial(array(weights, FLOAT), 3)
    assert not refuses(law, picks)
    assert refuses(law, np.sort(picks))
    for wrong in ([0, 1, 2], [0, 0, 2], [0, 2, 5]):
        assert refuses(law, np.vstack([picks[1:], wrong]))


def test_multinomial_may_pick_a_weight_of_zero_only_when_no_other_is_left():
    law = distribution_oracles.multinomial(array([[0, 9, 0], [1, 2, 0]], FLOAT), 2)
    assert not refuses(law, np.array([[1, 0], [1, 0]]))
    assert refuses(law, np.array([[0, 1], [1, 0]]))
    assert refuses(law, np.array([[1, 0], [1, 2]]))


def test_dropouts():
    rng = np.random.default_rng(0)
    x = array(rng.uniform(-4, 4, (64, 128, 2, 2)), FLOAT)
    channels, elements = rng.random((64, 128, 1, 1)), rng.random(x.shape)
    assert not refuses(dropout_oracles.dropout(x, 0.3), x.data * (elements > 0.3) / 0.7)
    assert not refuses(dropout_oracles.dropout(x, 0.3, mask_rank=2), x.data * (channels > 0.3) / 0.7)
    assert refuses(dropout_oracles.dropout(x, 0.3), x.data * (elements > 0.33) / 0.7)
    assert refuses(dropout_oracles.dropout(x, 0.3), x.data * (elements > 0.3) / 0.70001)
    assert refuses(dropout_oracles.dropout(x, 0.3, mask_rank=2), x.data * (elements > 0.3) / 0.7)


def test_alpha_dropout_keeps_mean_and_variance():
    rng = np.random.default_rng(0)
    template = dropout_oracles.alpha_dropout(array(rng.normal(size=COUNT), FLOAT), 0.3, True).template
    result = np.where(rng.random(COUNT) < 0.3, template.alternatives[0].values, template.values)
    assert (result.mean(), result.var()) == pytest.approx((0, 1), abs=0.02)


def ranks(values):
    return Ranks(values, values, 2.0**-16)


def test_independence():
    first, second = np.random.default_rng(0).random((2, COUNT))
    assert not any(
        [uniform(ranks(first)), independent(ranks(first)), independent(ranks(first), ranks(second))]
    )
    assert independent(ranks(np.resize(first[:60001], COUNT)))  # a period
    assert independent(ranks(np.stack([first, 1 - first], 1).ravel()))  # antithetic pairs
    assert independent(ranks(first), ranks(np.concatenate([first[-4000:], second[4000:]])))  # an overlap
