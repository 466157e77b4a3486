"""Losses that compare each element with its target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Call,
    Calls,
    Data,
    Draw,
    Limitation,
    Operator,
    Traits,
    array,
    describe,
    dtypes,
    extra_calls,
    leave_out,
)
from torchstone.operators.losses.loss_family import MATRICES, Loss, Maker, full_names, pair

_SHAPE = (5, 37)
_DIFFERENCES = full_names("l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss")
_LOGITS = full_names("binary_cross_entropy_with_logits", "multilabel_soft_margin_loss", "soft_margin_loss")


def _signed(make: Maker) -> list[Array]:
    return [make.scores(), make.signs()]


def _logits(make: Maker) -> list[Array]:
    return [make.scores(), make.probabilities()]


def _class_weights(make: Maker) -> dict[str, Array]:
    return {"weight": make.weights(make.shape[-1])}


def _weight(make: Maker) -> dict[str, dict[str, Array]]:
    """A weight takes a loss away from its own kernel, so it is not among the typical keywords."""
    return {} if make.dtype.is_complex else {"weight": {"weight": make.weights()}}


_DIFFERENCE = Loss(pair, others=_weight, special=("zero", "tiny", "max", "inf", "nan"))
_DIFFERENCE.register("nn.functional.mse_loss", "nn.functional.l1_loss")
replace(
    _DIFFERENCE,
    general=lambda make: {"beta": 2.0 if make.whole else 1.7},
    others=lambda make: {f"beta={beta}": {"beta": beta} for beta in (0.0, 0.01, 100.0)},
).register("nn.functional.smooth_l1_loss")
replace(
    _DIFFERENCE,
    general=lambda make: {"delta": 2.0 if make.whole else 1.7},
    others=lambda make: {**_weight(make), "delta=0.01": {"delta": 0.01}},
).register("nn.functional.huber_loss")

Loss(
    lambda make: [make.probabilities(), make.probabilities()],
    lambda make: {"weight": make.weights()},
    lambda make: {"row-of-weights": _class_weights(make)},
    special=(),
).register("nn.functional.binary_cross_entropy")
Loss(
    _logits,
    lambda make: {"weight": make.weights(), "pos_weight": make.weights(make.shape[-1:])},
    lambda make: {"row-of-weights": _class_weights(make)},
).register("nn.functional.binary_cross_entropy_with_logits")
Loss(_logits, _class_weights, shapes=[_SHAPE], size_shapes=MATRICES).register(
    "nn.functional.multilabel_soft_margin_loss"
)
Loss(_signed).register("nn.functional.soft_margin_loss")
Loss(_signed, lambda make: {"margin": 1.75}, special=("zero", "inf", "nan")).register(
    "nn.functional.hinge_embedding_loss"
)
Loss(lambda make: [*pair(make), make.signs()], lambda make: {"margin": 0.75}).register(
    "nn.functional.margin_ranking_loss"
)
Loss(
    lambda make: [make.scores(-4, 0), make.probabilities()],
    lambda make: {"log_target": True},
    reductions=("none", "mean", "sum", "batchmean"),
).register("nn.functional.kl_div")
Loss(
    lambda make: [make.scores(0.25, 3), make.scores(0.25, 5)],
    lambda make: {"log_input": False, "full": True, "eps": 0.3},
).register("nn.functional.poisson_nll_loss")
Loss(
    lambda make: [*pair(make), make.weights()],
    lambda make: {"full": True, "eps": 0.1},
    special=("zero", "nan"),
).register("nn.functional.gaussian_nll_loss")
_NO_FORMULA = Limitation("double-forward", "PyTorch has no formula for it")
leave_out(_NO_FORMULA, "nn.functional.huber_loss", "nn.functional.soft_margin_loss")
leave_out(Limitation("values", "the result is unspecified", part="infinite logits"), *_LOGITS)
leave_out(Limitation("outliers", "it refuses NaN in some calls"), "nn.functional.binary_cross_entropy")


def of_equal_losses(call: Call, incoming: Sequence[Data]) -> dict[Array, Data]:
    """A weight's gradient in a mean is (loss − mean) / total. Of equal losses, only roundings remain."""
    weight = call.kwargs.get("weight")
    if weight is None or not weight.size or call.kwargs.get("reduction", "mean") != "mean":
        return {}
    losses = np.abs(call.args[0].data - call.args[1].data) ** (2 if call.op.name.endswith("mse_loss") else 1)
    if np.ptp(losses):
        return {}
    return {weight: 4 * dtypes.format_of(weight.dtype).eps * np.abs(incoming[0] * losses / weight.data.sum())}


describe(Traits(gradient_error=of_equal_losses), *full_names("mse_loss", "l1_loss"))


def _each(label: str, *operands: Array | float, **keywords: float) -> Calls:
    return _DIFFERENCE.each_reduction(label, operands, **keywords)


@extra_calls("values", *_DIFFERENCES)
def close_targets(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """An expanded square cancels here; and distances on the seam between the two branches."""
    yield from _each("large-mean", *(draw.ordinary(_SHAPE, dtype, 997, 1003) for _ in range(2)))
    yield from _each("seams", *(draw.integers(_SHAPE, dtype, 0, 2) for _ in range(2)))


@extra_calls("arguments", *_DIFFERENCES)
def broadcast_targets(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    yield from _each("broadcast", draw.ordinary((5, 1), dtype), draw.ordinary(37, dtype))


@extra_calls("arguments", "nn.functional.l1_loss")
def real_weight(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The distances between complex numbers are real, and so are their weights."""
    if dtype.is_complex:
        weight = Maker(draw, dtypes.real_of(dtype), _SHAPE).weights()
        yield from _DIFFERENCE.each_reduction("weight", pair(Maker(draw, dtype, _SHAPE)), weight=weight)


@extra_calls("values", *_LOGITS)
def large_logits(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A sigmoid rounds to 0 or 1 here, and an exponential overflows."""
    make = Maker(draw, dtype, _SHAPE)
    targets = make.signs() if op.name.endswith(".soft_margin_loss") else draw.integers(_SHAPE, dtype, 0, 1)
    for limit in (10, 40, 1000):
        yield from _each(f"logits-to-{limit}", make.scores(-limit, limit), targets)


@extra_calls("values", "nn.functional.binary_cross_entropy")
def certainties(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    form, make = dtypes.format_of(dtype), Maker(draw, dtype, _SHAPE)
    x = draw.sprinkled(make.probabilities(), [0, 1, form.tiny, form.eps, 1 - form.eps / 2], share=0.4)
    yield from _each("certain/soft", x, make.probabilities())
    yield from _each("certain/hard", x, draw.integers(_SHAPE, dtype, 0, 1))


@extra_calls("bounds", "nn.functional.binary_cross_entropy")
def improbable(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    half, eps = array([0.5] * 3, dtype), dtypes.format_of(dtype).eps
    yield Call("above-one", half.with_values([0.5, 0.5, 1 + eps]), half)
    yield Call("below-zero", half.with_values([0.5, -eps, 0.5]), half)


@extra_calls("values", "nn.functional.poisson_nll_loss")
def small_counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Stirling's term is left out for counts of 0 and 1."""
    x, counts = draw.ordinary(_SHAPE, dtype), draw.integers(_SHAPE, dtype, 0, 2)
    yield from _each("small-counts", x, counts, full=True)


@extra_calls("values", "nn.functional.gaussian_nll_loss")
def small_variances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _SHAPE)
    yield from _each("below-eps", *pair(make), make.probabilities(), eps=0.5)


@extra_calls("arguments", "nn.functional.gaussian_nll_loss")
def shared_variances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    make = Maker(draw, dtype, _SHAPE)
    for label, variance in (("number", 1.3), ("rows", make.weights(5)), ("column", make.weights((5, 1)))):
        yield from _each(f"var={label}", *pair(make), variance)


@extra_calls("errors", *full_names("smooth_l1_loss", "huber_loss", "gaussian_nll_loss"))
def negative_scales(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    scale: dict[str, dict[str, Array | float]] = {
        "smooth_l1_loss": {"beta": -0.5},
        "huber_loss": {"delta": 0.0},
        "gaussian_nll_loss": {"var": array(np.full(_SHAPE, -0.5), dtype)},
    }
    yield Call("invalid-scale", *pair(Maker(draw, dtype, _SHAPE)), **scale[op.name.rpartition(".")[2]])
