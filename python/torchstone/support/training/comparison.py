"""Compares a program's run on the device with its reference, and names the call where they part."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import torch

from torchstone.accuracy.compare import compare
from torchstone.accuracy.expected import Expected, Mismatch, Reference
from torchstone.accuracy.sharpness import Why, bluntness
from torchstone.core import dtypes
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
        self,
        expect: Expect,
        reference: Program,
        using: Iterable[torch.dtype] = (),
        may_use_tf32: bool = True,
        *,
        dtype: torch.dtype = torch.float32,
        smooth: bool = False,
    ) -> None:
        self._expect, self._reference, self._dtype = expect, reference, dtype
        self._using = [dtype if x == torch.float32 else x for x in (dtype, *using)]
        self._arguments = reference, may_use_tf32, dtype, smooth

    @cached_property
    def _expected(self) -> dict[str, Expected] | str:
        """The results, or why there are none."""
        try:
            return with_stock_kernels(expected_results, *self._arguments)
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
            return self.check(program or self._reference, only)

        self._expect.that(
            name, check, OracleKind.WIDER, using=self._using, needs=needs, before=lambda: self._expected
        )

    def check(
        self, program: Program, only: Callable[[str], bool] = lambda name: True, ran: Results | None = None
    ) -> Checks:
        """The checks of a subcase. `ran` has the results, if `program` has run already."""
        if isinstance(self._expected, str):
            self._expect.unverified(self._expected)
            return ()
        wanted = {name: x for name, x in self._expected.items() if only(name)}
        device, unverified = self._expect.device, self._expect.unverified
        return check_program(program, device, wanted, self._dtype, ran=ran, unverified=unverified)


def run_on(device: Device, program: Program, dtype: torch.dtype) -> Results:
    with device.watcher, heap.poisoned:
        return program(TensorOptions(device.torch, dtype, device.barrier))


def check_program(
    program: Program,
    device: Device,
    expected: dict[str, Expected],
    dtype: torch.dtype = torch.float32,
    *,
    ran: Results | None = None,
    unverified: Callable[[str], object] = lambda reason: None,
) -> Checks:
    """One for each result, but only the first with each symptom: a wrong call spoils all that follows.

    In 16 bits a result that agrees is no check if a wrong one would too. Then the subcase is `unverified`.
    """
    results = run_on(device, program, dtype) if ran is None else ran
    seen: set[Symptom] = set()
    reasons: set[Why] = set()
    for wanted, mismatch in _compare_results(results, device, expected):
        if mismatch is None:
            why = why_blunt(wanted) if dtype in dtypes.HALVES else None
            if why:
                reasons.add(why)
            else:
                yield None
        elif mismatch.symptom not in seen:
            run = partial(program, TensorOptions(device.torch, dtype, device.barrier))
            cause = "" if seen else f"; {_describe_cause(run, device)}"
            yield replace(mismatch, message=mismatch.message + cause)
            seen.add(mismatch.symptom)
    if reasons and not seen:
        unverified(next(why for why in Why if why in reasons).value)


def why_blunt(expected: Expected) -> Why | None:
    blunt = bluntness(Reference(expected), {}, random=False)
    return blunt.why if blunt else None


def _compare_results(
    results: Results, device: Device, expected: dict[str, Expected]
) -> Iterator[tuple[Expected, Mismatch | None]]:
    found = arrays(results)
    for name, wanted in expected.items():
        if name not in found:
            yield wanted, Mismatch(Symptom.STRUCTURE, f"{name} is missing")
        elif results[name].ndim and not device.holds(results[name]):  # optimizers count steps on the host
            where = f"{name} is on {results[name].device}, not on {device.torch}"
            yield wanted, Mismatch(Symptom.DEVICE, where)
        elif mismatches := compare(found[name], wanted):
            yield from ((wanted, mismatch.at(f"{name}: ")) for mismatch in mismatches)
        else:
            yield wanted, None


def _describe_cause(run: Callable[[], Results], device: Device) -> str:
    try:
        difference = first_difference(run, device)
    except Exception as error:  # the mismatch stands, whatever a second run does
        return f"the search for the first operator that differs failed: {describe_exception(error)}"
    return str(difference or "no operator differs when it is repeated alone")
