"""The subcases of a module or model with its dropout on. They hold for any random stream."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from torchstone.accuracy.compare import check_true
from torchstone.core.dtypes import Data
from torchstone.core.vocabulary import Capability, OracleKind
from torchstone.judge.expect import Expect
from torchstone.support.cases import Checks
from torchstone.support.training.comparison import Float64Reference, run_on
from torchstone.support.training.mask_statistics import check_masks
from torchstone.support.training.masks import GivenMasks, Mask, Probe, determined, revealing, set_rate
from torchstone.support.training.modules import Sample, is_forward
from torchstone.support.training.programs import Program, Results, TensorOptions
from torchstone.support.training.reference import arrays

#: Not 1/2, where p and 1 - p are alike; and so large that 1 / (1 - p) is beyond the bounds of bfloat16.
RATE = 0.375
#: A module is called until each of its masks has so many draws, but no more often than this.
_DRAWS, _MOST_CALLS = 6000, 12


@dataclass(frozen=True)
class Scenario:
    sample: Sample
    needs: Sequence[Capability] = ()
    using: Sequence[torch.dtype] = ()
    #: Whether `masks.revealing` shows all of its masks.
    visible: bool = True
    #: Whether it has a place for dropout. One recurrent layer has none.
    draws: bool = True
    #: Whether its gradients have no jump, such as at the kink of a ReLU.
    smooth: bool = True


def _call_at(p: float, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    set_rate(module, p)
    return module(*args, **kwargs)


def _call_with(masks: Sequence[Mask], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    with GivenMasks(masks):
        return _call_at(RATE, module, *args, **kwargs)


class _ProbedCalls:
    """Gives the first of several calls, so that others lie between its forward and backward passes."""

    visible: list[Mask]
    masks: list[list[Mask]]

    def __call__(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        probe = Probe(module)
        first = _call_at(RATE, module, *args, **kwargs)
        self.masks = [probe.take()]
        fewest = min((mask.kept.size for mask in self.masks[0]), default=_DRAWS)
        for _ in range(min(math.ceil(_DRAWS / fewest), _MOST_CALLS)):
            module(*args, **kwargs)
            self.masks.append(probe.take())
        _call_at(0, module, *args, **kwargs)
        self.visible = probe.take()
        return first


def _run_revealing(
    sample: Sample, options: TensorOptions, *, gradients: bool, call: Callable[..., Any]
) -> Results:
    return determined(sample.run(options, training=True, gradients=gradients, call=call), sample.module)


def _is_no_buffer(result: str) -> bool:
    return not result.startswith("the buffer")


def expect_dropout(expect: Expect, scenario: Scenario, dtype: torch.dtype) -> None:
    subcases = _Subcases(expect, scenario, dtype)
    subcases.switched_off()
    subcases.certain()
    subcases.masked()
    subcases.seeded()


class _Subcases:
    def __init__(self, expect: Expect, scenario: Scenario, dtype: torch.dtype) -> None:
        self._expect, self._device, self._scenario, self._dtype = expect, expect.device, scenario, dtype
        self._sample = scenario.sample
        self._using = [*self._sample.dtypes, *scenario.using]

    def switched_off(self) -> None:
        """With p = 0, and in evaluation whatever p is, nothing is dropped."""
        reference = self._reference(self._program(0, gradients=False), gradients=False)
        reference.subcase(self._name("p=0"), needs=self._needs())
        if any(getattr(x, "track_running_stats", False) for x in self._sample.module.modules()):
            reference = self._reference(self._program(0, training=False, gradients=False), gradients=False)
        evaluation = self._program(RATE, training=False, gradients=False)
        reference.subcase(self._name("eval"), evaluation, needs=self._needs())

    def certain(self) -> None:
        """With p = 1 everything is dropped, which leaves no choice."""
        reference, needs = self._reference(self._program(1)), self._needs(Capability.RANDOM)
        reference.subcase(self._name("p=1"), needs=[*needs, Capability.BACKWARD])
        reference.subcase(
            self._name("p=1@no-grad"), self._program(1, gradients=False), needs=needs, only=is_forward
        )

    def masked(self) -> None:
        """The masks are fair, and the results are those of the reference with the same masks."""
        if self._scenario.visible:
            for name, needs in ((f"p={RATE}", [Capability.BACKWARD]), (f"p={RATE}@no-grad", [])):
                self._expect.that(
                    self._name(name),
                    partial(self._check_masked, gradients=bool(needs)),
                    OracleKind.WIDER,
                    using=self._in_dtype(torch.bool),
                    needs=self._needs(Capability.RANDOM, *needs),
                    before=lambda: self._revealing,
                )

    def seeded(self) -> None:
        """A seed repeats the results of the calls that follow it, and nothing else does."""
        if self._scenario.draws:
            needs = self._needs(Capability.RANDOM, Capability.RANDOM_STATE)
            self._expect.that(
                self._name("seed"),
                self._check_seeded,
                OracleKind.RELATION,
                using=self._in_dtype(),
                needs=needs,
            )

    @cached_property
    def _revealing(self) -> Sample:
        return replace(self._sample, module=revealing(self._sample.module))

    def _check_masked(self, *, gradients: bool) -> Checks:
        run, calls = partial(_run_revealing, self._revealing, gradients=gradients), _ProbedCalls()
        results = run_on(self._device, partial(run, call=calls), self._dtype)
        yield from check_masks(calls.masks, calls.visible, RATE, self._dtype)
        reference = self._reference(
            partial(run, call=partial(_call_with, calls.masks[0])), gradients=gradients
        )
        yield from reference.check(partial(run, call=partial(_call_at, RATE)), _is_no_buffer, results)

    def _check_seeded(self) -> Checks:
        def after(seed: int | None) -> Data:
            if seed is not None:
                self._device.seed(seed)
            results = run_on(self._device, self._program(RATE, gradients=False), self._dtype)
            return arrays(results)["output 0"].data

        first, second, again, second_again, other = map(after, (1, None, 1, None, 2))
        yield check_true("the results are finite", np.isfinite([first, second, other]).all())
        yield check_true("two calls give different results", (first != second).any())
        yield check_true("so do two seeds", (first != other).any())
        yield check_true("one seed gives the same two results", (first == again) & (second == second_again))

    def _program(self, p: float, *, training: bool = True, gradients: bool = True) -> Program:
        return partial(self._sample.run, training=training, gradients=gradients, call=partial(_call_at, p))

    def _reference(self, program: Program, *, gradients: bool = True) -> Float64Reference:
        return Float64Reference(
            self._expect,
            program,
            self._using,
            self._sample.may_use_tf32,
            dtype=self._dtype,
            smooth=self._scenario.smooth or not gradients,
        )

    def _name(self, subcase: str) -> str:
        return f"{self._sample.label}/{subcase}"

    def _needs(self, *more: Capability) -> list[Capability]:
        return [*self._scenario.needs, *more]

    def _in_dtype(self, *more: torch.dtype) -> Iterable[torch.dtype]:
        return [self._dtype, *(x for x in self._using if x != torch.float32), *more]
