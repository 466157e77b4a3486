"""Tries whether another call fails as the first did. The work is bounded by counts, so it is repeatable."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from torchstone.accuracy.expected import Expected, Mismatch, Raises, Reference, Unverifiable
from torchstone.catalogue.calls import Call
from torchstone.core.errors import describe_exception
from torchstone.core.vocabulary import Symptom
from torchstone.device.device import Device, Run
from torchstone.device.modes import without_modes
from torchstone.judge.errands import Finding
from torchstone.judge.inspection import Inspection
from torchstone.kernels.into_domain import admits_layout
from torchstone.kernels.kernel_device import KernelDevice
from torchstone.kernels.kernel_expect import inspected
from torchstone.kernels.subject import OVERHEAD, Subject
from torchstone.operators.references import reference
from torchstone.profile.claims import Claims

_MOST_TRIALS = 150
#: In all trials together. A combination may be large in its every trial, and is cheap for its size.
_MOST_ELEMENTS, _MOST_COMBINED = 2**24, 2**27
_MOST_RECORDED = 2**29
#: What the trials of a user's kernel may cost together, in the units of `Subject.cost`.
_KERNEL_COST = 2000


@dataclass(frozen=True)
class Witness:
    """A failing call, with what it left on the device."""

    call: Call
    reference: Reference
    run: Run | None
    mismatch: Mismatch


def elements(call: Call) -> int:
    return call.repeats * sum(operand.size for operand in call.operands)


def observe(
    device: Device, claims: Claims, call: Call, expected: Reference, seed: int = 0
) -> tuple[Run | None, list[Mismatch]]:
    run = None
    try:
        device.seed(seed)
        run = device.prepare(call, [x for x in expected.outputs if isinstance(x, Expected)])
        if isinstance(expected.result, Raises):
            refused = device.refuses(lambda: device.execute(run)) or expected.result.may_return
            return run, [] if refused else [
                Mismatch(Symptom.NOT_RAISED, "the call is invalid, but it returned")
            ]
        device.execute(run)
        if isinstance(device, KernelDevice):
            return run, inspected(device, claims, run, expected)[1]
        return run, Inspection(device, run, claims.disclaimed).mismatches(expected)
    except Exception as error:
        # A call whose operands cannot be placed says nothing about the operator.
        # The run is dropped, since a lazy device would try to compute it again at each later barrier.
        return None, [Mismatch(Symptom.RAISED if run else Symptom.SUITE_ERROR, describe_exception(error))]


class Trials:
    _ASKS_HOST, _CONFIRMATIONS = True, 4

    def __init__(
        self,
        device: Device,
        claims: Claims,
        first: Witness,
        seed: int = 0,
        beat: Callable[[], None] = lambda: None,
    ) -> None:
        """`beat` is called before each trial, as a sign of life."""
        self._seed, self._beat, self._first = seed, beat, first
        self._passed: list[tuple[Call, Reference]] = []
        self._device, self._claims, self._host = device, claims, Device("cpu")
        #: The last call that failed, which is the plainest.
        self.best = first
        self.trail: list[Finding] = []
        self._trials = _MOST_TRIALS
        self._elements = _MOST_COMBINED if first.call.point else _MOST_ELEMENTS
        if first.call.resizable:
            self._elements = _MOST_RECORDED
        # A defect that the CPU shares must still shrink, so the CPU vouches only if it passes this call.
        self._host_vouches = (
            self._ASKS_HOST
            and not device.is_cpu
            and self._affords(first.call)
            and self._host_passes(first.call, first.reference)
        )

    def _affords(self, call: Call) -> bool:
        if not self._trials or elements(call) > self._elements:
            return False
        self._trials, self._elements = self._trials - 1, self._elements - elements(call)
        return True

    def _host_passes(self, call: Call, expected: Reference) -> bool:
        return not self._on_host(call, expected)

    def _on_host(self, call: Call, expected: Reference) -> set[Symptom]:
        with without_modes():
            return {mismatch.symptom for mismatch in observe(self._host, self._claims, call, expected)[1]}

    def same_arguments(self, call: Call) -> Finding:
        """For the same values, passed in another way."""
        self.trail.append(self._try(call, self.best.reference) if self._affords(call) else Finding.NOTHING)
        return self.trail[-1]

    def other_arguments(self, call: Call, *, is_valid: bool = False) -> Finding:
        self.trail.append(self._try_if_valid(call, is_valid))
        return self.trail[-1]

    def _try_if_valid(self, call: Call, is_valid: bool) -> Finding:
        """The oracle and the CPU see the call before the device does."""
        vouched = is_valid or self._host_vouches or self.best.mismatch.symptom is not Symptom.RAISED
        if not vouched or not self._affords(call):
            return Finding.NOTHING
        try:
            with without_modes():
                expected = reference(call)
        except Exception:
            return Finding.NOTHING
        if isinstance(expected.result, Raises | Unverifiable):
            return Finding.NOTHING
        if not self._device.is_cpu and (self._host_vouches or not is_valid):
            on_host = self._on_host(call, expected)
            if on_host if self._host_vouches else Symptom.RAISED in on_host:
                return Finding.NOTHING
        return self._try(call, expected)

    def hold(self, *, with_passes: bool) -> bool:
        """Whether the best call keeps failing and, by turns with it, those that passed keep passing."""
        if self.best is self._first and not with_passes:
            return True
        best = self.best.call, self.best.reference
        passed = self._passed if with_passes else []
        return all(
            self._observe(*best)[1]
            and not any(self._observe(*pair)[1] for pair in passed)
            and self._observe(*best)[1]
            for _ in range(self._CONFIRMATIONS)
        )

    def _observe(self, call: Call, expected: Reference) -> tuple[Run | None, list[Mismatch]]:
        self._beat()
        return observe(self._device, self._claims, call, expected, self._seed)

    def _try(self, call: Call, expected: Reference) -> Finding:
        run, mismatches = self._observe(call, expected)
        if not mismatches:
            self._passed.append((call, expected))
        for mismatch in mismatches:
            if mismatch.symptom is self.best.mismatch.symptom:
                self.best = Witness(call, expected, run, mismatch)
                return Finding.FAILS
        return Finding.NOTHING if mismatches else Finding.PASSES


class KernelTrials(Trials):
    """Trials of a user's kernel stay inside its domain. They are fewer, since it may be interpreted."""

    _ASKS_HOST, _CONFIRMATIONS = False, 1

    def __init__(
        self, device: KernelDevice, claims: Claims, first: Witness, seed: int, beat: Callable[[], None]
    ) -> None:
        super().__init__(device, claims, first, seed, beat)
        self._subject, self._spent = device.subject, 0.0
        self._most = max(_KERNEL_COST, 6 * self._cost(first.call))

    def _cost(self, call: Call) -> float:
        return self._subject.cost(call) + (OVERHEAD if call.derived_from else 0)

    def _affords(self, call: Call) -> bool:
        self._spent += self._cost(call)
        return self._spent <= self._most

    def same_arguments(self, call: Call) -> Finding:
        if all(admits_layout(self._subject.domain, x, call.layout_of(x)) for x in call.operands):
            return super().same_arguments(call)
        self.trail.append(Finding.NOTHING)
        return Finding.NOTHING

    def _try_if_valid(self, call: Call, is_valid: bool) -> Finding:
        with without_modes():
            remade = self._subject.remade(call) if self._affords(call) else None
        return (
            self._try(*remade)
            if remade and not isinstance(remade[1].result, Unverifiable)
            else Finding.NOTHING
        )


class Retrace:
    """Stands in for the `Trials` that left a trail. It leads to the same call, and uses no device."""

    def __init__(self, first: Witness, trail: Iterable[Finding], subject: Subject | None = None) -> None:
        self.best, self._trail, self._subject = first, iter(trail), subject

    def same_arguments(self, call: Call) -> Finding:
        if (found := next(self._trail)) is Finding.FAILS:
            self.best = replace(self.best, call=call)
        return found

    def other_arguments(self, call: Call, *, is_valid: bool = False) -> Finding:
        if (found := next(self._trail)) is Finding.FAILS:
            with without_modes():
                call, expected = (self._subject and self._subject.remade(call)) or (call, reference(call))
                self.best = replace(self.best, call=call, reference=expected)
        return found
