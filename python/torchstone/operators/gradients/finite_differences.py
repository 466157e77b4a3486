"""Finite differences of a call's true values, and where they show it to be smooth."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchstone.accuracy.expected import Expected
from torchstone.accuracy.nonfinite import finite_part
from torchstone.catalogue.calls import Call
from torchstone.catalogue.draw import Draw
from torchstone.core import dtypes
from torchstone.core.arrays import Array, array
from torchstone.core.dtypes import Data
from torchstone.core.host import with_stock_kernels
from torchstone.operators.gradients.derivatives import Restriction, tracked
from torchstone.operators.gradients.double_precision import (
    Moved,
    is_wide,
    lacks_formula,
    wide_arguments,
    wide_type,
    wide_values,
    widened,
)
from torchstone.operators.gradients.scales import Judged, Sizes, joined, mean_size, usual_size
from torchstone.operators.references import oracle_of, reference

_STEP = 2.0**-16
#: The relative error that an oracle may have in double precision.
_NOISE = 2.0**-42
#: Two estimates of a slope that differ by more than this, relatively, show a kink or a jump.
_ROUGH = 2.0**-14


def differentiable(call: Call) -> Restriction | None:
    """The operands and results that PyTorch has a derivative between, if any."""
    answer = reference(call)
    results = enumerate(answer.outputs)
    outputs = tuple(
        n for n, x in results if isinstance(x, Expected) and dtypes.is_inexact(x.dtype) and not x.host
    )
    changed = tuple(n for n, x in enumerate(call.operands) if x in answer.updates)
    candidates = [n for n, x in enumerate(call.operands) if dtypes.is_inexact(x.dtype) and not x.host]
    whole = Restriction(call, tuple(n for n in candidates if n not in changed), outputs, changed)
    if not whole.inputs or not outputs or "out" in call.kwargs:
        return None
    if (found := _connected(whole)) or len(whole.inputs) == 1:
        return found
    inputs = tuple(n for n in whole.inputs if _connected(replace(whole, inputs=(n,))))
    return _connected(replace(whole, inputs=inputs)) if inputs else None


def _connected(of: Restriction) -> Restriction | None:
    try:
        return with_stock_kernels(_traced, of)
    except Exception as error:
        return None if lacks_formula(error) else of  # the device is still held to it


def _traced(of: Restriction) -> Restriction | None:
    function, point = of.bound(*wide_arguments(of.call))
    inputs = list(map(tracked, point))
    live = {n: x for n, x in zip(of.outputs, function(*inputs), strict=True) if x.requires_grad}
    if not live:
        return None
    results = list(live.values())
    gradients = torch.autograd.grad(results, inputs, [x.detach() for x in results], allow_unused=True)
    pairs = zip(of.inputs, gradients, strict=True)
    used = tuple(n for n, gradient in pairs if gradient is not None and not gradient.is_sparse)
    return replace(of, inputs=used, outputs=tuple(live)) if used else None


def _idle_seeds(call: Call) -> dict[Array, Data]:
    """Where a backward pass has no incoming gradient, if the device may choose among tied indices.

    A second derivative along those would show which index it chose.
    """
    if not call.is_first_backward:
        return {}
    results = [x for x in reference(call.origin).outputs if isinstance(x, Expected)]
    is_open = any(x.dtype == torch.int64 and np.any(x.unspecified) for x in results)
    return {seed: seed.data == 0 for seed in call.args[2]} if is_open else {}


@dataclass(frozen=True)
class Slope:
    """How one result changes along the directions."""

    values: Data
    error: Data
    smooth: Data


class Differences:
    """Central differences at two step sizes, along one random direction in all inputs at once."""

    #: How many terms of a gradient's sum may be equal, as with strides of 0.
    equal_terms = 1

    def __init__(self, of: Restriction, draw: Draw, *, many_ties: bool = False) -> None:
        """With `many_ties`, a selection's directions are not rounded to 16 bits, where two can be equal.

        Equal elements that move alike stay tied, and so would pass for smooth.
        """
        self.of, call = of, of.call
        self.inputs = [call.operands[n] for n in of.inputs]
        self.outputs: list[Expected] = [reference(call).outputs[n] for n in of.outputs]
        idle = _idle_seeds(call)
        #: For each input, the elements along which nothing is differentiated.
        self.held = [idle.get(x, np.False_) for x in self.inputs]
        is_fine = many_ties and all(output.is_exact for output in self.outputs)
        self.directions = [
            self._direction(x, held, draw, torch.float64 if is_fine and x.dtype in dtypes.HALVES else x.dtype)
            for x, held in zip(self.inputs, self.held, strict=True)
        ]
        #: Whether the values come from an oracle, and not from the CPU.
        self.independent = not call.derived_from and oracle_of(call.op) is not None
        self.independent &= all(output.unspecified is not True for output in self.outputs)
        origin = call.origin  # if it is in double precision already, its oracle has been asked
        wide = origin if is_wide(origin) and not origin.expected else widened(origin)
        found = [x.dtype for x in reference(wide).outputs if isinstance(x, Expected)]
        #: The dtypes that the operator rounds to even from double precision. Steps cannot see past them.
        self.casts = {dtype for dtype in found if dtype != wide_type(dtype)}
        middle = self._true_values(wide) if self.independent else self._values({})
        left, far_left, right, far_right = (
            middle if self.casts else self._values(self._moved(step * _STEP)) for step in (-1, -2, 1, 2)
        )
        steps = far_left, left, middle, right, far_right
        self.slopes = [
            self._slope(output, *values) for output, *values in zip(self.outputs, *steps, strict=True)
        ]
        self.judged = list(map(Judged, self.outputs))
        self.input_sizes = Sizes(joined([x.data for x in self.inputs]))
        several = len(self.judged) > 1
        self.result_sizes = (
            Sizes(joined([x.values for x in self.judged])) if several else self.judged[0].sizes
        )

    def of_equal(self, call: Call) -> "Differences":
        """The same for another call with this content, whose operands are other objects."""
        other = copy(self)
        other.of, other.inputs = replace(self.of, call=call), [call.operands[n] for n in self.of.inputs]
        return other

    def _direction(self, x: Array, held: Data | np.bool_, draw: Draw, dtype: torch.dtype) -> Array:
        """In proportion to each element, so that no step leaves the domain."""
        size = np.abs(finite_part(x.data))
        if (zeros := x.data == 0).any():
            size = np.where(zeros, mean_size(x.data) or 1, size)
        direction = draw.magnitudes(x.shape, dtype, -1, 0).data * np.where(held, 0, size)
        call = self.of.call.origin
        restrict = call.op.traits.direction
        return array(restrict(call, x, direction) if restrict and x in call.operands else direction, dtype)

    def _moved(self, step: float) -> Moved:
        pairs = zip(self.inputs, self.directions, strict=True)
        return {x: x.data + step * direction.data for x, direction in pairs}

    def _values(self, moved: Moved) -> list[Data]:
        if self.independent:
            return self._true_values(widened(self.of.call, moved))
        values = wide_values(self.of.call, moved)
        return [values[n] for n in self.of.outputs]

    def _true_values(self, call: Call) -> list[Data]:
        outputs, found = reference(call).outputs, []
        for x in (outputs[n] for n in self.of.outputs):
            values = x.values if x.unspecified is False else np.where(x.unspecified, np.nan, x.values)
            found.append(np.asarray(values, dtypes.numpy_type(x.dtype)))
        return found

    @staticmethod
    def _slope(output: Expected, *values: Data) -> Slope:
        if any(value.shape != output.shape for value in values):  # a step changed the result's shape
            nothing = np.zeros(output.shape)
            return Slope(nothing, nothing, nothing > 0)
        far_left, left, middle, right, far_right = values
        near, far = (right - left) / (2 * _STEP), (far_right - far_left) / (4 * _STEP)
        # On a kink the slopes agree, but the curvature does not shrink with the step.
        twice, size = 2 * middle, np.abs(middle)
        bend = (far_left + far_right - twice) - 4 * (left + right - twice)
        roughness = np.abs(near - far) + np.abs(bend) / _STEP
        noise = _NOISE / _STEP * (size + mean_size(size))
        smooth = (roughness <= _ROUGH * np.abs(near) + 8 * noise) & np.isfinite(near)
        if output.unspecified is not True and np.any(left_open := output.unspecified | output.may_overflow):
            smooth = smooth & np.logical_not(left_open)
        if not size.max(initial=0) <= dtypes.format_of(output.dtype).max:
            smooth = smooth & np.isfinite(dtypes.convert(middle, output.dtype))
        # One huge result may make all the others pass for smooth, but must not excuse their slopes.
        error = roughness + _NOISE / _STEP * (size + usual_size(size))
        if not smooth.all():
            near, error = np.where(smooth, near, 0), np.where(smooth, error, 0)
        return Slope(np.asarray(near), np.asarray(error), np.asarray(smooth))
