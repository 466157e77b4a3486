"""The losses' own overloads, forward and backward. A reduction is a number: its place in `REDUCTIONS`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torchstone.operators import (
    Array,
    Aten,
    AtenFamily,
    Call,
    Calls,
    Draw,
    Limitation,
    Operator,
    Shape,
    array,
    dtypes,
    extra_calls,
    leave_out,
)
from torchstone.operators.given_outputs import output
from torchstone.operators.losses.class_loss_calls import label_lists, scored
from torchstone.operators.losses.loss_family import Keywords, Maker, pair

REDUCTIONS = ("none", "mean", "sum")
_SHAPE, _ROWS = (2, 3, 2, 37), (13, 37)


@dataclass(frozen=True)
class LossKernel(AtenFamily):
    """A loss between elements."""

    operands: Callable[[Maker], Sequence[Array]]
    #: Every keyword but `reduction`, away from its default.
    general: Callable[[Maker], Keywords] = lambda make: {}
    shape: Shape = _SHAPE
    is_backward: bool = False

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        if not self.is_backward:
            yield Limitation(("layouts", "state"), "the public operator's cases reach the same kernel")

    def unreduced(self, x: Array) -> Shape:
        return x.shape

    def call(self, label: str, make: Maker, x: Array, target: Array, **keywords: Any) -> Call:
        """A backward kernel also gets an incoming gradient, by default of the loss's shape."""
        shape = keywords.pop("incoming", () if keywords["reduction"] else self.unreduced(x))
        incoming = [make.draw.ordinary(shape, make.dtype, 0.5, 3)] if self.is_backward else []
        return Call(label, *incoming, x, target, **keywords)

    def each_reduction(self, label: str, make: Maker, operands: Sequence[Array], **keywords: Any) -> Calls:
        for number, name in enumerate(REDUCTIONS):
            yield self.call(f"{label}/{name}", make, *operands, **keywords, reduction=number)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        make = Maker(draw, dtype, self.shape)
        return self.each_reduction(f"{len(self.shape)}d", make, self.operands(make), **self.general(make))


@dataclass(frozen=True)
class ClassLossKernel(LossKernel):
    """A loss over the scores of classes. With `into`, a call brings its own outputs."""

    #: The second result of forward, which is an argument of backward: `total_weight` or `is_target`.
    saves: str | None = None

    def limitations(self, op: Operator) -> Iterator[Limitation]:
        yield from super().limitations(op)
        yield Limitation("out", "the kernels need contiguous outputs, so the calls bring their own")

    def unreduced(self, x: Array) -> Shape:
        return (x.shape[0], *x.shape[2:]) if x.ndim > 1 else ()

    def _saved(self, make: Maker, target: Array) -> Array:
        """Backward divides by the total that it is given, so any will do."""
        if self.saves == "total_weight":
            return make.draw.ordinary((), make.dtype, 2, 9)
        listed = np.logical_and.accumulate(target.data >= 0, -1)
        marks = np.zeros((*target.shape[:-1], target.shape[-1] + 1))
        np.put_along_axis(marks, np.where(listed, target.data, -1), 1, -1)
        return array(marks[..., :-1], make.dtype)

    def call(self, label: str, make: Maker, x: Array, target: Array, **keywords: Any) -> Call:
        if self.saves and self.is_backward:
            keywords.setdefault(self.saves, self._saved(make, target))
        if keywords.pop("into", False):
            loss = () if keywords["reduction"] else self.unreduced(x)
            keywords["out"] = output(x.shape if self.is_backward else loss, x.dtype)
            if self.saves and not self.is_backward:
                second = x.shape if self.saves == "is_target" else ()
                keywords["out"] = keywords["out"], output(second, x.dtype)
        return super().call(label, make, x, target, **keywords)

    def typical(self, op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
        """Whole scores keep a 16-bit total exact."""
        make = Maker(draw, dtype, self.shape, whole=dtype in dtypes.HALVES and not self.is_backward)
        operands, keywords = self.operands(make), self.general(make)
        yield from self.each_reduction("new", make, operands, **keywords)
        yield from self.each_reduction("into", make, operands, **keywords, into=True)


def _declare(
    family: LossKernel, public: str, forward: tuple[str, str], backward: str, **options: Any
) -> None:
    """The names of forward and its `out=` overload, and that of backward's `out=` overload."""
    options = {"dtypes": dtypes.FLOATS, "of": (f"nn.functional.{public}",)} | options
    family.declare(Aten(forward[0], out=".".join(forward), **options))
    replace(family, is_backward=True).declare(Aten(backward.partition(".")[0], out=backward, **options))


_BETWEEN_ELEMENTS = {
    "mse_loss": LossKernel(pair),
    "smooth_l1_loss": LossKernel(pair, lambda make: {"beta": 1.7}),
    "huber_loss": LossKernel(pair, lambda make: {"delta": 1.7}),
    "binary_cross_entropy": LossKernel(
        lambda make: [make.probabilities(), make.probabilities()], lambda make: {"weight": make.weights()}
    ),
}
for _name, _family in _BETWEEN_ELEMENTS.items():
    _out = "out" if _name == "huber_loss" else "grad_input"
    _declare(_family, _name, (_name, "out"), f"{_name}_backward.{_out}")


def _log_probabilities(make: Maker) -> list[Array]:
    """All are negative, so that their total does not cancel."""
    return [make.scores(-2, -1), scored(make)[1]]


def _weighted(make: Maker) -> Keywords:
    return {"weight": make.scores(0.5, 2, make.shape[1]), "ignore_index": 1}


for _name, _shape in (("nll_loss", _ROWS), ("nll_loss2d", (3, 5, 2, 7))):
    _nll = ClassLossKernel(_log_probabilities, _weighted, _shape, saves="total_weight")
    _declare(_nll, "nll_loss", (f"{_name}_forward", "output"), f"{_name}_backward.grad_input")

_WIDE_ON_CPU = {"dtypes": (torch.float32, torch.float64), "cuda": dtypes.FLOATS}
_declare(
    ClassLossKernel(scored, lambda make: {"p": 2, "margin": 1.75, "weight": make.weights(_ROWS[1])}, _ROWS),
    "multi_margin_loss",
    ("multi_margin_loss", "out"),
    "multi_margin_loss_backward.grad_input",
    **_WIDE_ON_CPU,
)
_declare(
    ClassLossKernel(label_lists, shape=_ROWS, saves="is_target"),
    "multilabel_margin_loss",
    ("multilabel_margin_loss_forward", "output"),
    "multilabel_margin_loss_backward.grad_input",
    **_WIDE_ON_CPU,
)

MARGINS = ("aten.multi_margin_loss", "aten.multi_margin_loss_backward")
MULTILABEL = ("aten.multilabel_margin_loss_forward", "aten.multilabel_margin_loss_backward")
BINARY = ("aten.binary_cross_entropy", "aten.binary_cross_entropy_backward")
leave_out(Limitation("outliers", "the public operator's cases show that NaN is lost"), *MARGINS, *MULTILABEL)
leave_out(Limitation("outliers", "the forward kernel refuses NaN"), *BINARY)
leave_out(
    Limitation("combinations", "PyTorch leaves the results uninitialised", part="no rows"),
    *MARGINS,
    *MULTILABEL,
)


def _family_of(op: Operator) -> LossKernel:
    assert isinstance(op.family, LossKernel)
    return op.family


@extra_calls("values", *(f"aten.{name}_backward" for name in ("mse_loss", "smooth_l1_loss", "huber_loss")))
def distances(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """Equal to 0 or on the seam, small beside the operands, and of every magnitude."""
    family, make = _family_of(op), Maker(draw, dtype, (5, 37))
    keywords = dict.fromkeys(family.general(make), 2.0)
    classes = {
        "seams": [draw.integers(make.shape, dtype, 0, 3) for _ in range(2)],
        "large-mean": [make.scores(997, 1003) for _ in range(2)],
        "magnitudes": [draw.magnitudes(make.shape, dtype, -14, 12) for _ in range(2)],
    }
    for name, operands in classes.items():
        yield from family.each_reduction(name, make, operands, **keywords)


@extra_calls("values", BINARY[1])
def certainties(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """The divisor p(1 − p) is at least 1e-12."""
    form, make = dtypes.format_of(dtype), Maker(draw, dtype, (5, 37))
    x = draw.sprinkled(make.probabilities(), [0, 1, form.tiny, 1e-13, 1e-11, form.eps, 1 - form.eps / 2], 0.4)
    for name, target in (("soft", make.probabilities()), ("hard", draw.integers(make.shape, dtype, 0, 1))):
        yield from _family_of(op).each_reduction(name, make, [x, target])


@extra_calls(
    "values", *(f"aten.nll_loss{rank}_{way}" for rank in ("", "2d") for way in ("forward", "backward"))
)
def nothing_counts(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """With every row ignored the total weight is 0, and yet the gradient is 0."""
    family = _family_of(op)
    make = Maker(draw, dtype, family.shape)
    x, labels = family.operands(make)
    operands = [x, labels.with_values(np.full(labels.shape, -100))]
    total = {"total_weight": array(0, dtype)} if family.is_backward else {}
    return family.each_reduction("all-ignored", make, operands, weight=None, ignore_index=-100, **total)


@extra_calls("values", MARGINS[1], MULTILABEL[1])
def ties(op: Operator, dtype: torch.dtype, draw: Draw) -> Calls:
    """A margin that is just met has no gradient."""
    family, make = _family_of(op), Maker(draw, dtype, _ROWS, whole=True)
    keywords = {"p": 1, "margin": 1.0} if op.name in MARGINS else {}
    return family.each_reduction("ties", make, family.operands(make), **keywords)
