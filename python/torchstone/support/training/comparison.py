"""Compares a program's run on the device with its reference, and names the call where they part."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial

import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Mismatch
from torchstone.core.errors import describe_exception
from torchstone.core.host import NoStockKernelsError, with_stock_kernels
from torchstone.core.vocabulary import Capability, OracleKind, Symptom
from torchstone.device import heap
from torchstone.device.device import Device
from torchstone.device.lockstep import first_difference
from torchstone.judge.expect import Expect
from torchstone.judge.inspection import SuiteError
from torchstone.support.cases import Checks
from torchstone.support.training.programs import Program, Results, TensorOptions
from torchstone.support.training.reference import RandomResultsError, arrays, expected_results


class Float64Reference:
    """Holds programs to one reference, which is computed when a subcase first needs it."""

    def __init__(
        self, expect: Expect, reference: Program, using: Iterable[torch.dtype] = (), may_use_tf32: bool = True
    ) -> None:
        self._may_use_tf32 = may_use_tf32
        self._expect, self._reference, self._using = expect, reference, (torch.float32, *using)

    @cached_property
    def _expected(self) -> dict[str, Expected] | str:
        """The results, or why there are none."""
        try:
            return with_stock_kernels(expected_results, self._reference, self._may_use_tf32)
        except RandomResultsError:
            return "the results are random"
        except NoStockKernelsError as error:
            return str(error)
        except Exception as error:
            raise SuiteError("the reference in float64 failed") from error

    def subcase(
        self,
        name: str,
        program: Program | None = None,
        *,
        needs: Iterable[Capability] = (),
        only: Callable[[str], bool] = lambda name: True,
    ) -> None:
        """`program`, by default the reference itself, gives the results whose names `only` picks."""

        def check() -> Checks:
            if isinstance(self._expected, str):
                self._expect.unverified(self._expected)
                return ()
            wanted = {name: x for name, x in self._expected.items() if only(name)}
            return check_program(program or self._reference, self._expect.device, wanted)

        self._expect.that(
            name, check, OracleKind.WIDER, using=self._using, needs=needs, before=lambda: self._expected
        )


def check_program(program: Program, device: Device, expected: dict[str, Expected]) -> Checks:
    """One for each result, but only the first with each symptom: a wrong call spoils all that follows."""
    run = partial(program, TensorOptions(device.torch, torch.float32, device.barrier))
    with device.watcher, heap.poisoned:
        results = run()
    seen: set[Symptom] = set()
    for mismatch in _compare_results(results, device, expected):
        if mismatch is None:
            yield None
        elif mismatch.symptom not in seen:
            cause = "" if seen else f"; {_describe_cause(run, device)}"
            yield replace(mismatch, message=mismatch.message + cause)
            seen.add(mismatch.symptom)


def _compare_results(results: Results, device: Device, expected: dict[str, Expected]) -> Checks:
    found = arrays(results)
    for name, wanted in expected.items():
        if name not in found:
            yield Mismatch(Symptom.STRUCTURE, f"{name} is missing")
        elif results[name].ndim and not device.holds(results[name]):  # optimizers count steps on the host
            yield Mismatch(Symptom.DEVICE, f"{name} is on {results[name].device}, not on {device.torch}")
        elif mismatches := compare(found[name], wanted):
            yield from (mismatch.at(f"{name}: ") for mismatch in mismatches)
        else:
            yield None


def _describe_cause(run: Callable[[], Results], device: Device) -> str:
    try:
        difference = first_difference(run, device)
    except Exception as error:  # the mismatch stands, whatever a second run does
        return f"the search for the first operator that differs failed: {describe_exception(error)}"
    return str(difference or "no operator differs when it is repeated alone")
