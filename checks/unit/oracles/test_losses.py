"""The oracles of losses and distances, against plain loops and against plausible wrong kernels."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.stepwise import Step
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import array
from torchstone.operators.losses import (
    class_loss_oracles,
    ctc_oracles,
    distance_oracles,
    pointwise_loss_oracles,
)

SINGLE = torch.float32
DRAW = Draw("losses")
X, Y, Z = (DRAW.ordinary((6, 5), SINGLE) for _ in range(3))
P, Q = (DRAW.ordinary((6, 5), SINGLE, 0.05, 0.95) for _ in range(2))
SIGNS = array(np.sign(Y.data), SINGLE)
WEIGHT = DRAW.ordinary(5, SINGLE, 0.5, 3)
LABELS = array([0, 4, 1, 1, 3, 2], torch.int64)


def accepts(expected, values):
    return not compare(array(values, expected.dtype), expected)


def assert_sharp(expected, true):
    np.testing.assert_allclose(expected.values, true, rtol=1e-11, atol=1e-13)
    assert accepts(expected, true)
    assert not accepts(expected, np.multiply(true, 1 + 1e-4))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def entropy(p, t, scale=1):
    return -scale * t * math.log(p) - (1 - t) * math.log(1 - p)


def huber(d, delta):
    return d * d / 2 if abs(d) < delta else delta * (abs(d) - delta / 2)


def stirling(t):
    return t * math.log(t) - t + math.log(2 * math.pi * t) / 2 if t > 1 else 0


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(
    ("oracle", "operands", "keywords", "formula"),
    [
        (pointwise_loss_oracles.l1_loss, (X, Y), {}, lambda x, y: abs(x - y)),
        (pointwise_loss_oracles.mse_loss, (X, Y), {}, lambda x, y: (x - y) ** 2),
        (pointwise_loss_oracles.huber_loss, (X, Y), {"delta": 1.7}, lambda x, y: huber(x - y, 1.7)),
        (pointwise_loss_oracles.smooth_l1_loss, (X, Y), {"beta": 1.7}, lambda x, y: huber(x - y, 1.7) / 1.7),
        (pointwise_loss_oracles.binary_cross_entropy, (P, Q), {}, entropy),
        (
            pointwise_loss_oracles.binary_cross_entropy_with_logits,
            (X, Q),
            {"pos_weight": array([2.5], SINGLE)},
            lambda x, t: entropy(sigmoid(x), t, 2.5),
        ),
        (pointwise_loss_oracles.soft_margin_loss, (X, SIGNS), {}, lambda x, t: -math.log(sigmoid(x * t))),
        (
            pointwise_loss_oracles.hinge_embedding_loss,
            (X, SIGNS),
            {},
            lambda x, t: x if t > 0 else max(0, 1 - x),
        ),
        (
            pointwise_loss_oracles.margin_ranking_loss,
            (X, Z, SIGNS),
            {"margin": 0.5},
            lambda x, z, t: max(0, t * (z - x) + 0.5),
        ),
        (pointwise_loss_oracles.kl_div, (X, Q), {}, lambda x, t: t * (math.log(t) - x)),
        (
            pointwise_loss_oracles.poisson_nll_loss,
            (X, Y),
            {"full": True},
            lambda x, t: math.exp(x) - t * x + stirling(t),
        ),
        (
            pointwise_loss_oracles.gaussian_nll_loss,
            (X, Y, P),
            {},
            lambda x, y, v: (math.log(v) + (x - y) ** 2 / v) / 2,
        ),
    ],
)
def test_pointwise(oracle, operands, keywords, formula, reduction):
    each = np.vectorize(formula, [float])(*(x.data for x in operands))
    true = {"none": each, "mean": each.mean(), "sum": each.sum()}[reduction]
    with np.errstate(invalid="ignore"):
        assert_sharp(oracle(*operands, **keywords, reduction=reduction), true)


def test_cross_entropy_with_every_keyword():
    total = weights = 0
    for row, label in zip(X.data, LABELS.data, strict=True):
        if label != 1:
            log_p = row - math.log(sum(map(math.exp, row)))
            total -= 0.8 * WEIGHT.data[label] * log_p[label] + 0.2 / 5 * (WEIGHT.data @ log_p)
            weights += WEIGHT.data[label]
    assert_sharp(
        class_loss_oracles.cross_entropy(X, LABELS, WEIGHT, ignore_index=1, label_smoothing=0.2),
        total / weights,
    )


def test_margins_between_classes():
    def hinges(row, labels):
        return sum(max(0, 1 - row[j] + row[i]) for j in labels for i in range(5) if i not in labels) / 5

    true = [hinges(row, [label]) for row, label in zip(X.data, LABELS.data, strict=True)]
    assert_sharp(class_loss_oracles.multi_margin_loss(X, LABELS, reduction="none"), true)
    lists = array([[3, 0, -1, 1, 2]] * 6, torch.int64)
    assert_sharp(
        class_loss_oracles.multilabel_margin_loss(X, lists, "none"), [hinges(row, [3, 0]) for row in X.data]
    )


@pytest.mark.parametrize("labels", [[], [2], [1, 1], [1, 2, 1]])
def test_ctc_is_the_sum_over_all_paths(labels):
    log_p = X.with_values(X.data[:, :3] - 4)
    paths = itertools.product(range(3), repeat=6)
    matching = [path for path in paths if [c for c, _ in itertools.groupby(path) if c] == labels]
    true = -math.log(sum(math.exp(log_p.data[range(6), path].sum()) for path in matching))
    assert_sharp(
        ctc_oracles.ctc_loss(log_p, array([*labels, 1], torch.int64), [6], [len(labels)], reduction="sum"),
        true,
    )


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_distances(p):
    true = np.array([[np.linalg.norm(x - y, p) for y in Y.data] for x in X.data])
    assert_sharp(distance_oracles.cdist(X, Y, p), true)
    assert_sharp(distance_oracles.pairwise_distance(X, Y, p, eps=0.0), true.diagonal())
    assert_sharp(
        distance_oracles.pdist(X, p), [np.linalg.norm(a - b, p) for a, b in itertools.combinations(X.data, 2)]
    )


def test_angles_and_triplets():
    cosines = np.array([x @ y / math.hypot(*x) / math.hypot(*y) for x, y in zip(X.data, Y.data, strict=True)])
    assert_sharp(distance_oracles.cosine_similarity(X, Y), cosines)
    signs = array([1, -1] * 3, SINGLE)
    true = np.where(signs.data > 0, 1 - cosines, np.maximum(cosines + 0.5, 0))
    assert_sharp(distance_oracles.cosine_embedding_loss(X, Y, signs, -0.5, "none"), true)
    rows = zip(X.data, Y.data, Z.data, strict=True)
    true = [max(0, 1 + math.dist(a, p) - min(math.dist(a, n), math.dist(p, n))) for a, p, n in rows]
    assert_sharp(distance_oracles.triplet_margin_loss(X, Y, Z, eps=0.0, swap=True, reduction="none"), true)


def test_an_expanded_square_passes_only_where_a_product_is_documented():
    x, y = (v.with_values(v.data + 1000) for v in (X, Y))
    a, b = x.data.astype(np.float32), y.data.astype(np.float32)
    expanded = np.sqrt((a * a).sum(1)[:, None] - 2 * a @ b.T + (b * b).sum(1))
    assert accepts(distance_oracles.cdist(x, y, compute_mode="use_mm_for_euclid_dist"), expanded)
    assert not accepts(distance_oracles.cdist(x, y), expanded)


def test_one_lost_term_of_many_shows():
    x, y = (Draw("long").integers((2, 2**16 + 1), SINGLE).data[n] for n in (0, 1))
    expected = pointwise_loss_oracles.l1_loss(array(x, SINGLE), array(y, SINGLE), "sum")
    assert not accepts(expected, np.abs(x - y).sum() - 1)


def test_a_running_sum_in_sixteen_bits_fails():
    x = array(np.full((4097, 1), -1), torch.bfloat16)
    assert not accepts(
        class_loss_oracles.nll_loss(x, array(np.zeros(4097), torch.int64), reduction="sum"), 256
    )


@pytest.mark.parametrize("dtype", [torch.float16, SINGLE], ids=str)
def test_steps_bound_the_same_formula_in_the_dtype(dtype):
    def formula(a, b, c):
        return (a * b - c) * (a + c) / (b * b + c * c)

    operands = [Draw(f"steps-{n}").ordinary(500, dtype, -2, 2).data for n in range(3)]
    step = formula(*(Step.of(x, dtype) for x in operands))
    assert accepts(step.expected(""), formula(*(x.astype(dtypes.name_of(dtype)) for x in operands)))
    np.testing.assert_allclose(step.value[0], float(formula(*(Fraction(x[0]) for x in operands))), rtol=1e-12)


@pytest.mark.parametrize("x", [-100, -855, -20_000])
@pytest.mark.parametrize("dtype", [SINGLE, torch.float64], ids=str)
def test_the_true_loss_passes_where_the_plain_formula_overflows(x, dtype):
    assert accepts(
        pointwise_loss_oracles.soft_margin_loss(array([x], dtype), array([1], dtype), "none"), [-x]
    )


def test_a_nan_weight_must_show_only_where_a_margin_is_not_met():
    x, weight = array([[5, 0], [0, 5]], SINGLE), array([math.nan, 1], SINGLE)
    with np.errstate(all="ignore"):
        expected = class_loss_oracles.multi_margin_loss(x, array([0, 0], torch.int64), 1, 1.0, weight, "none")
    assert accepts(expected, [0, math.nan])
    assert accepts(expected, [math.nan, math.nan])
    assert not accepts(expected, [0, 0])


def test_a_margin_may_round_against_one_score_although_the_scores_cancel():
    score, half = -1.2890625, torch.bfloat16
    expected = class_loss_oracles.multi_margin_loss(
        array([score] * 141, half), array(140, torch.int64), 2, 1.75
    )
    hinge = 1.75 - torch.tensor(score, dtype=half) + score
    assert hinge != 1.75
    assert accepts(expected, float(hinge * hinge) * 140 / 141)
    assert not accepts(expected, expected.values * 1.05)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_only_an_unbatched_mean_of_ignored_rows_may_be_zero():
    lone = class_loss_oracles.nll_loss(WEIGHT, array(2, torch.int64), ignore_index=2)
    assert [accepts(lone, x) for x in (math.nan, 0, 1)] == [True, True, False]
    batch = class_loss_oracles.nll_loss(X, array([2] * 6, torch.int64), ignore_index=2)
    assert [accepts(batch, x) for x in (math.nan, 0)] == [True, False]
