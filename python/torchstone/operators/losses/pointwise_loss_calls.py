"""Losses that compare each element with its target."""

from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import Array, Call, Calls, Draw, Operator, array, calls, dtypes, old_describe
from torchstone.operators.losses.loss_family import (
    REDUCTIONS,
    Keywords,
    Loss,
    Maker,
    full_names,
    matrix_shapes,
)

_SHAPE = (5, 37)
_DIFFERENCES = ("l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss")
_LOGITS = ("binary_cross_entropy_with_logits", "multilabel_soft_margin_loss", "soft_margin_loss")


def _pair(make: Maker) -> list[Array]:
    return [make.scores(), make.scores()]


def _signed(make: Maker) -> list[Array]:
    return [make.scores(), make.signs()]


def _logits(make: Maker) -> list[Array]:
    return [make.scores(), make.shares()]


_DIFFERENCE = Loss(_pair, special=("zero", "tiny", "max", "inf", "nan"))

# A weight takes these two away from their own kernels, so it is not among the typical keywords.
replace(_DIFFERENCE, others=lambda make: {"weight": {"weight": make.weights()}}).register("mse_loss")
replace(
    _DIFFERENCE, others=lambda make: {} if make.dtype.is_complex else {"weight": {"weight": make.weights()}}
).register("l1_loss")
replace(
    _DIFFERENCE,
    general=lambda make: {"beta": 2.0 if make.whole else 1.7},
    others=lambda make: {f"beta={beta}": {"beta": beta} for beta in (0.0, 0.01, 100.0)},
).register("smooth_l1_loss")
replace(
    _DIFFERENCE,
    general=lambda make: {"delta": 2.0 if make.whole else 1.7},
    others=lambda make: {"weight": {"weight": make.weights()}, "delta=0.01": {"delta": 0.01}},
).register("huber_loss")

Loss(
    lambda make: [make.shares(), make.shares()],
    lambda make: {"weight": make.weights()},
    lambda make: {"row-of-weights": {"weight": make.weights(make.shape[-1])}},
    special=(),
).register("binary_cross_entropy")
Loss(
    _logits,
    lambda make: {"weight": make.weights(), "pos_weight": make.weights(make.shape[-1:])},
    lambda make: {"row-of-weights": {"weight": make.weights(make.shape[-1])}},
).register("binary_cross_entropy_with_logits")
Loss(
    _logits, lambda make: {"weight": make.weights(make.shape[-1])}, shapes=[_SHAPE], size_shapes=matrix_shapes
).register("multilabel_soft_margin_loss")
Loss(_signed).register("soft_margin_loss")
Loss(_signed, lambda make: {"margin": 1.75}, special=("zero", "inf", "nan")).register("hinge_embedding_loss")
Loss(lambda make: [*_pair(make), make.signs()], lambda make: {"margin": 0.75}).register("margin_ranking_loss")
Loss(
    lambda make: [make.scores(-4, 0), make.shares()],
    lambda make: {"log_target": True},
    reductions=(*REDUCTIONS, "batchmean"),
).register("kl_div")
Loss(
    lambda make: [make.scores(0.25, 3), make.scores(0.25, 5)],
    lambda make: {"log_input": False, "full": True, "eps": 0.3},
).register("poisson_nll_loss")
Loss(
    lambda make: [*_pair(make), make.weights()],
    lambda make: {"full": True, "eps": 0.1},
    special=("zero", "nan"),
).register("gaussian_nll_loss")
old_describe(
    *full_names("huber_loss", "soft_margin_loss"), without={"double-forward": "PyTorch has no formula for it"}
)


def _each(label: str, *operands: Array | float, **keywords: float) -> Calls:
    return _DIFFERENCE.each_reduction(label, operands, keywords)


@calls("values", *full_names(*_DIFFERENCES), dtypes=dtypes.FLOATS)
def close_targets(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """An expanded square cancels here; and distances on the seam between the two branches."""
    yield from _each("large-mean", *(draw.ordinary(_SHAPE, dtype, 997, 1003) for _ in range(2)))
    yield from _each("seams", *(draw.integers(_SHAPE, dtype, 0, 2) for _ in range(2)))


@calls("arguments", *full_names(*_DIFFERENCES))
def broadcast_targets(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield from _each("broadcast", draw.ordinary((5, 1), dtype), draw.ordinary(37, dtype))


@calls("values", *full_names(*_LOGITS))
def large_logits(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A sigmoid rounds to 0 or 1 here, and an exponential overflows."""
    make = Maker(draw, dtype, _SHAPE)
    targets = make.signs() if op.name.endswith(".soft_margin_loss") else draw.integers(_SHAPE, dtype, 0, 1)
    for reach in (10, 40, 1000):
        yield from _each(f"logits-to-{reach}", make.scores(-reach, reach), targets)


@calls("values", *full_names("binary_cross_entropy"))
def certainties(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    form, make = dtypes.format_of(dtype), Maker(draw, dtype, _SHAPE)
    x = draw.sprinkled(make.shares(), [0, 1, form.tiny, form.eps, 1 - form.eps / 2], share=0.4)
    yield from _each("certain/soft", x, make.shares())
    yield from _each("certain/hard", x, draw.integers(_SHAPE, dtype, 0, 1))


@calls("bounds", *full_names("binary_cross_entropy"))
def improbable(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    half, eps = array([0.5] * 3, dtype), dtypes.format_of(dtype).eps
    yield Call("above-one", half.with_values([0.5, 0.5, 1 + eps]), half)
    yield Call("below-zero", half.with_values([0.5, -eps, 0.5]), half)


@calls("values", *full_names("poisson_nll_loss"))
def small_counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Stirling's term is left out for counts of 0 and 1."""
    yield from _each(
        "small-counts", draw.ordinary(_SHAPE, dtype), draw.integers(_SHAPE, dtype, 0, 2), full=True
    )


@calls("values", *full_names("gaussian_nll_loss"))
def small_variances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _SHAPE)
    yield from _each("below-eps", *_pair(make), make.shares(), eps=0.5)


@calls("arguments", *full_names("gaussian_nll_loss"))
def shared_variances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _SHAPE)
    variances: dict[str, Array | float] = {
        "number": 1.3,
        "rows": make.weights(5),
        "column": make.weights((5, 1)),
    }
    for label, variance in variances.items():
        yield from _each(f"var={label}", *_pair(make), variance)


@calls("errors", *full_names("smooth_l1_loss", "huber_loss", "gaussian_nll_loss"))
def negative_scales(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    scale: dict[str, Keywords] = {
        "smooth_l1_loss": {"beta": -0.5},
        "huber_loss": {"delta": 0.0},
        "gaussian_nll_loss": {"var": array(np.full(_SHAPE, -0.5), dtype)},
    }
    yield Call("invalid-scale", *_pair(Maker(draw, dtype, _SHAPE)), **scale[op.name.rpartition(".")[2]])
