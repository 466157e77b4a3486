"""How far a step's result may be from the eager one. docs/suites/compile.md derives the rules.

An error is a float64 tensor of the result's shape: 0 where the value is certain, and inf where it is open.
"""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from torchstone.accuracy.expected import Expected
from torchstone.core import dtypes
from torchstone.core.arrays import leaves, read
from torchstone.operators.gradients.double_precision import wide_type
from torchstone.support.compile.graph import namespace
from torchstone.support.compile.programs.steps import RejectedError, Step

Tensors = Mapping[str, torch.Tensor]

_SUMS = ("sum", "cumsum")
_PRODUCTS = ("mm", "bmm", "mv", "dot", "matmul", "nn.functional.linear")
#: These never fall as an operand rises.
_POOLS = ("avg_pool2d", "adaptive_avg_pool2d", "max_pool2d")
_MONOTONE = (*_SUMS, "mean", "amax", "amin", "logsumexp", "to", *(f"nn.functional.{x}" for x in _POOLS))
_ORDERINGS = ("gt", "ge", "lt", "le")
_SOFTMAX = ("softmax", "log_softmax")
_NARROW = re.compile(r"torch\.(b?float16|float32)\b")
_MOST_UNCERTAIN, _FINEST_GRAIN = 3, 6


def widened(source: str) -> str:
    return _NARROW.sub("torch.float64", source).replace("torch.complex64", "torch.complex128")


def _rerun(step: Step, operands: Tensors) -> list[torch.Tensor]:
    """In double precision, on copies: its results, and then the tensors that it writes."""
    names = namespace(torch.device("cpu"), step.lines)
    names |= {name: x.to(wide_type(x.dtype), copy=True) for name, x in operands.items()}
    try:
        exec(widened("\n".join(step.lines)), names)
    except Exception as error:
        raise RejectedError from error
    return [*results_of(names["result"], [names[x] for x in step.writes]), *(names[x] for x in step.writes)]


def results_of(result: Any, written: list[torch.Tensor]) -> list[torch.Tensor]:
    """Those that need a variable."""
    found = [x for x in leaves(result) if x is not None]
    if not all(isinstance(x, torch.Tensor) for x in found):
        raise RejectedError
    return [] if all(any(x is y for y in written) for x in found) else found


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    if a.shape != b.shape:
        raise RejectedError
    a, b = (x.to(torch.complex128 if a.is_complex() else torch.float64) for x in (a, b))
    same = (a == b) | (a.isnan() & b.isnan())
    return torch.where(same, 0, (a - b).abs().nan_to_num(torch.inf, torch.inf))


class Trial:
    """A step, tried on copies of its operands before it runs."""

    def __init__(self, step: Step, operands: Tensors, errors: Tensors) -> None:
        """`errors` has those operands that are not certain."""
        self._step, self._operands, self._errors = step, operands, errors
        self._name = step.op.name if step.op else ""
        self._wide: list[torch.Tensor] | None = None
        is_random = step.op and step.op.traits.random
        try:
            if errors or (step.op and not is_random):
                self._wide = _rerun(step, operands)
        except RejectedError:
            if errors:
                raise
        #: For each result, what the operands' errors add to it.
        self.inherited = self._inherited() if errors else None
        self._is_exact_sum = not errors and self._name in (*_SUMS, *_PRODUCTS) and self._sums_exactly()

    def depends_on_signs_of_zeros(self, names: list[str]) -> bool:
        """A compiler need not keep the sign of a zero that it has computed."""
        flipped = {
            name: torch.where(x == 0, -x, x)
            for name in names
            if (x := self._operands[name]).dtype in dtypes.INEXACT and (x == 0).any()
        }
        if not flipped or self._wide is None or not self._step.op:
            return False
        others = _rerun(self._step, {**self._operands, **flipped})
        return any(_distance(a, b).any() for a, b in zip(self._wide, others, strict=True))

    def _inherited(self) -> list[torch.Tensor]:
        step, errors = self._step, self._errors
        assert self._wide is not None
        kinds = [self._operands[name].dtype for name in errors]
        if len(errors) > _MOST_UNCERTAIN or not all(map(dtypes.is_inexact, kinds)):
            raise RejectedError
        if not step.op:
            return self._at_corners()
        is_bounded = all(x.isfinite().all() for x in errors.values())
        if not is_bounded or any(x.is_complex for x in kinds):
            raise RejectedError
        if self._name in _ORDERINGS:
            return [torch.where(x > 0, torch.inf, x) for x in self._at_corners()]
        if not all(x.is_floating_point() for x in self._wide):
            raise RejectedError
        if self._name in (*_PRODUCTS, "nn.functional.conv2d"):
            sizes = {name: x.double().abs() for name, x in self._operands.items()}
            larger = {name: x + errors.get(name, 0) for name, x in sizes.items()}
            pairs = zip(_rerun(step, sizes), _rerun(step, larger), strict=True)
            return [(b - a + b * 2.0**-50).nan_to_num(torch.inf, torch.inf) for a, b in pairs]
        if self._name in _SOFTMAX:
            shift = 2 * max(x.max() for x in errors.values())
            return [x * shift.expm1() if self._name == "softmax" else shift.expand_as(x) for x in self._wide]
        if self._name in _MONOTONE or step.op.traits.elementwise:
            # A spread of the result's own size shows a pole or a jump, between which anything may lie.
            pairs = zip(self._at_corners(), self._wide, strict=True)
            return [torch.where(x > (y.abs() + 1) / 4, torch.inf, x) for x, y in pairs]
        raise RejectedError

    def _at_corners(self) -> list[torch.Tensor]:
        assert self._wide is not None
        found = [torch.zeros(x.shape, dtype=torch.float64) for x in self._wide]
        for signs in itertools.product((-1, 1), repeat=len(self._errors)):
            moved = {
                name: self._operands[name].to(wide_type(self._operands[name].dtype)) + sign * error
                for sign, (name, error) in zip(signs, self._errors.items(), strict=True)
            }
            others = _rerun(self._step, {**self._operands, **moved})
            found = [x.maximum(_distance(a, b)) for x, a, b in zip(found, self._wide, others, strict=True)]
        # Double precision itself rounds a corner, by less than an error of a few ULP is worth.
        return [x * 1.5 for x in found] if self._step.op else found

    def _sums_exactly(self) -> bool:
        """Whether every partial sum, in any order, is a number of the dtype, with TF32's factors too."""
        operands = self._operands.values()
        if self._wide is None or not all(x.is_floating_point() and x.numel() for x in operands):
            return False
        grains = (2.0**n for n in range(_FINEST_GRAIN + 1))
        grain = next((n for n in grains if not any((x.double() * n).frac().any() for x in operands)), None)
        if grain is None or any(x.abs().max().item() * grain > 2**11 for x in operands):
            return False
        totals = _rerun(self._step, {name: x.abs() for name, x in self._operands.items()})
        most = min(2 / dtypes.format_of(x.dtype).eps for x in operands)
        scale = grain if self._name in _SUMS else grain**2
        return all(x.numel() and x.is_floating_point() and x.max() * scale <= most for x in totals)

    def error_of(self, position: int, got: torch.Tensor, expected: Expected | None) -> torch.Tensor:
        """Of a result, or a written tensor. `expected` is the oracle's, for the eager operands."""
        inherited = (
            self.inherited[position] if self.inherited else torch.zeros(got.shape, dtype=torch.float64)
        )
        if expected is None:
            return inherited
        values = read(got).data
        own = np.where(
            np.logical_or(expected.unspecified, expected.may_overflow), np.inf, _reach(values, expected)
        )
        if not dtypes.is_inexact(got.dtype):
            return torch.as_tensor(np.where(own > 0, np.inf, 0.0)) + inherited
        wide = self._wide[position] if self._wide else None
        # A fused kernel may leave out a rounding, and in double precision that of a product.
        if wide is None or wide.dtype != wide_type(got.dtype) or wide.shape != got.shape:
            is_rounded: Any = True
        else:
            short = wide.to(torch.complex64 if wide.is_complex() else torch.float32)
            is_rounded = ((_distance(got, wide) + _distance(short, wide) + inherited) > 0).numpy()
        if self._is_exact_sum:
            own = np.where(is_rounded, own, 0)
        size = np.abs(values) + inherited.numpy()
        rounding = np.where(size < dtypes.format_of(got.dtype).max / 2, dtypes.ulp(size, got.dtype), np.inf)
        total = inherited.numpy() + own + np.where(is_rounded, rounding, 0)
        return torch.as_tensor(np.nan_to_num(np.asarray(total, np.float64), nan=np.inf, posinf=np.inf))


def _reach(values: Any, expected: Expected) -> Any:
    """How far from these values another result that the oracle accepts can lie."""
    same = (values == expected.values) | ((values != values) & (expected.values != expected.values))
    if not dtypes.is_inexact(expected.dtype):
        found = np.where(same, 0.0, np.inf) + expected.bound
    elif expected.dtype.is_complex:
        found = np.where(np.isfinite(values), np.abs(values - expected.values) + expected.bound, np.inf)
    else:
        apart = np.abs(values - expected.values) + expected.bound
        found = np.where(same & ~np.isfinite(values), 0, np.nan_to_num(apart, nan=np.inf, posinf=np.inf))
    for other in expected.alternatives:
        found = np.maximum(found, np.where(other.unspecified, np.inf, _reach(values, other)))
    return found
