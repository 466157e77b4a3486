"""The `expect` fixture of a job that runs an errand for one call. It passes over every other subcase."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from torchstone.accuracy.expected import Expected, Mismatch, Raises, Reference
from torchstone.catalogue.calls import Call
from torchstone.core import ids
from torchstone.core.errors import describe_exception, encodable
from torchstone.core.results import UNWATCHED, Explanation, Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device import fallback
from torchstone.device.device import Device
from torchstone.device.lockstep import Lockstep
from torchstone.explain.repeating import LOSSES, REPEAT, REPEATABLE, Rate, measure
from torchstone.explain.script import script, transcript
from torchstone.explain.shrinking import Shrinker
from torchstone.explain.trials import KernelTrials, Retrace, Trials, Witness, elements, observe
from torchstone.judge.errands import Purpose
from torchstone.judge.expect import Expect, Stop
from torchstone.judge.findings import Job
from torchstone.kernels import procedures
from torchstone.kernels.kernel_device import KernelDevice
from torchstone.kernels.subject import Subject
from torchstone.profile.claims import Claims

#: The subcases that are there to follow another, whose trace may be what spoils them.
_FOLLOWER = re.compile(r"@(scalars-|new-data)")
_MISSING = re.compile(r"Could not run '(aten::[\w.]+)'")
_MOST_WATCHED, _MOST_REPLAYED = 2**22, 2**13
#: To find an intermittent kernel, a call is made so often that it should fail so many times.
_TRIES_PER_FAILURE = 4
_PROCEDURES: dict[object, str] = {
    procedures.after_other_data: "after a call with other values in the same tensors",
    procedures.after_other_scalars: "after a call with other scalars",
    procedures.before_other_data: "followed by a call with other tensors",
    procedures.far_apart: "with rows that span over 2^31 elements",
}


def _tensors(reference: Reference) -> list[Expected]:
    return [x for x in reference.outputs if isinstance(x, Expected)]


def _shrink(trials: Trials | Retrace, subject: Subject | None) -> list[str]:
    if subject:
        return Shrinker(trials, own=True).shrink()
    call, reference = trials.best.call, trials.best.reference
    own = reference in (call.expected, call.oracle_cache.get(call.op)) and not call.derived_from
    return Shrinker(trials, own=own and call.function in (call.op.function, *call.op.forms.values())).shrink()


class Explaining(Expect):
    """`findings.ran` gets the selected subcases that it passed over."""

    def __init__(
        self,
        job: Job,
        device: Device,
        claims: Claims,
        announce: Callable[[str], None],
        imports: Sequence[str],
    ) -> None:
        super().__init__(job, device, claims, announce)
        assert job.explain is not None
        self._failure: Failure = job.explain
        self._subject = device.subject if isinstance(device, KernelDevice) else None
        self._imports, self._earlier = imports, deque[Call](maxlen=4)
        #: The first small call with other arguments that passed when the case was judged.
        self._sound: tuple[Call, Reference] | None = None
        self._transcribed: list[str | None] = []
        #: The last repeat that failed.
        self._witness: Witness | None = None

    def that(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Only a call can be shrunk and written down."""
        self._note(ids.label(name))

    def _note(self, name: str) -> None:
        if self.selects(name):
            self.findings.ran.append(name)

    def _call(self, call: Call, reference: Reference) -> None:
        self._announce(call.label)
        purpose = self._job.errand.purpose
        if purpose in (Purpose.WATCH, Purpose.TRANSCRIBE):
            if call.label in (self._job.only or ()):
                (self._watch if purpose is Purpose.WATCH else self._transcribe)(call, reference)
        elif call.label != self._failure.subcase:
            self._pass_over(call, reference)
        else:
            with self.device.lock:
                self.findings.explanation = self._explain(call, reference)
            raise Stop

    def _pass_over(self, call: Call, reference: Reference) -> None:
        is_fatal = any(loss.subcase == call.label for loss in self._job.fatal)
        if is_fatal or (self.claims.limit_calls and self._unclaimed_reason(call, _tensors(reference))):
            return
        self._note(call.label)
        if call.label.partition("@")[0] == self._failure.subcase.partition("@")[0]:
            self._earlier.append(call)
        elif not self._sound and call.label in self._job.errand.passed and elements(call) <= _MOST_REPLAYED:
            self._sound = call, reference

    def _watch(self, call: Call, reference: Reference) -> None:
        if isinstance(reference.result, Raises):
            return
        with self.device.lock:
            try:
                run = self.device.prepare(call, _tensors(reference))
                seen = fallback.watch(lambda: self.device.execute(run), self.device.torch)
            except Exception as error:
                seen = fallback.Sighting(obstacle=describe_exception(error))
        self.findings.fallbacks = seen.fallbacks
        if seen.obstacle:
            self.unverified(UNWATCHED + encodable(seen.obstacle))
        if seen.fallbacks and self.claims.profile.cpu_fallback == "forbid":
            message = f"computed on the CPU: {', '.join(sorted(seen.fallbacks))}"
            self.findings.failures.append(Failure(call.label, Symptom.CPU_FALLBACK, message, repr(call)))
        raise Stop

    def _transcribe(self, call: Call, reference: Reference) -> None:
        self._transcribed.append(transcript(f"{self._job.id}:{call.label}", call, reference.outputs))
        if len(self._transcribed) == len(self._job.only or ()):
            if all(self._transcribed):
                text = "\n".join(filter(None, self._transcribed))
                self.findings.explanation = Explanation(call.label, "", "", script=text)
            raise Stop

    def _explain(self, call: Call, reference: Reference) -> Explanation | None:
        errand, symptom = self._job.errand, self._failure.symptom
        first = Witness(call, reference, None, Mismatch(symptom, self._failure.message))
        earlier = list(self._earlier) if _FOLLOWER.search(call.label) and not errand.prelude else []
        if errand.purpose is Purpose.SCRIPT:
            if symptom in LOSSES:
                return self._written(first, errand.conditions)
            self._fails(first, earlier, 1)
            return self._written(self._witness, errand.conditions, earlier) if self._witness else None
        if errand.purpose is Purpose.CONFIRM:
            return self._confirm(first, earlier)
        rate = self._rate(first, earlier)
        if errand.purpose is Purpose.REPEAT:
            return self._unsteady(first, Rate(0, rate.repeats))
        if not rate.is_steady or not self._witness:
            return self._unsteady(first, rate, earlier)
        witness, conditions = self._witness, list(errand.conditions)
        if not self._device_lasts():  # every further call would fail, and prove nothing
            return self._written(witness, conditions, earlier)
        if _FOLLOWER.search(call.label):
            conditions = ["after the same call with other scalars or data"]
        elif errand.purpose is Purpose.SHRINK and not isinstance(reference.result, Raises):
            seed = ids.seed(self._job.id, call.label)
            kind: Any = KernelTrials if self._subject else Trials
            trials = kind(self.device, self.claims, witness, seed, lambda: self._announce(call.label))
            conditions = _shrink(trials, self._subject)
            conditions += [_PROCEDURES[call.procedure]] if call.procedure else []
            if not trials.hold(with_passes=bool(conditions)):
                return self._unshrunk(witness)
            if trials.best is not witness and self._is_spoiled():
                conditions = ["not shrunk: afterwards, calls that had passed fail too"]
                return self._written(witness, conditions, kernel=self._kernel(witness))
            witness, self.findings.trail = trials.best, tuple(trials.trail)
        return self._written(witness, conditions, earlier, self._kernel(witness))

    def _confirm(self, first: Witness, earlier: Sequence[Call]) -> Explanation | None:
        retrace = Retrace(first, self._job.errand.trail, self._subject)
        if self._job.errand.trail:
            _shrink(retrace, self._subject)
        if not self._fails(retrace.best, earlier, 1):
            return None
        return Explanation(first.call.label, repr(retrace.best.call), first.mismatch.message)

    def _fails(self, first: Witness, earlier: Sequence[Call], number: int) -> bool:
        self._announce(f"{REPEAT}{number}")
        seed = ids.seed(self._job.id, self._failure.subcase)
        for call in earlier:
            observe(self.device, self.claims, call, first.reference, seed)
        run, found = observe(self.device, self.claims, first.call, first.reference, seed)
        # Garbage may be a wrong value in one repeat and NaN in the next.
        found = [x for x in found if x.symptom in REPEATABLE]
        same = [x for x in found if x.symptom is first.mismatch.symptom]
        if same or (found and not self._witness):
            self._witness = Witness(first.call, first.reference, run, (same or found)[0])
        return bool(found)

    def _device_lasts(self) -> bool:
        raised = self._witness and self._witness.mismatch.symptom is Symptom.RAISED
        return not raised or self.device.is_cpu or self.device.works(self.claims.probe_dtype)

    def _work(self, call: Call) -> int:
        """In elements. A user's kernel may be interpreted, and is repeated as if it were far larger."""
        if not self._subject:
            return elements(call)
        return round(2**17 * self._subject.cost(call))

    def _rate(self, first: Witness, earlier: Sequence[Call] = (), *, thorough: bool = False) -> Rate:
        return measure(
            lambda number: self._fails(first, earlier, number),
            self._work(first.call),
            can_go_on=self._device_lasts,
            thorough=thorough,
        )

    def _is_spoiled(self) -> bool:
        """If the failure breaks all later calls, it shrinks to one that passes in a new process."""
        if not (pair := self._sound):
            return False
        seed = ids.seed(self._job.id, pair[0].label)
        return all(observe(self.device, self.claims, *pair, seed)[1] for _ in range(3))

    def _unshrunk(self, witness: Witness) -> Explanation | None:
        """A simpler call gave two answers, so nothing that the trials showed is known."""
        if not self.device.is_cpu and not self.device.works(self.claims.probe_dtype):
            return None
        rate = self._rate(witness, thorough=True)
        if not rate.is_steady:
            return self._unsteady(witness, rate)
        conditions = ["not shrunk: a simpler call was intermittent"]
        return self._written(witness, conditions, kernel=self._kernel(witness))

    def _unsteady(self, first: Witness, rate: Rate, earlier: Sequence[Call] = ()) -> Explanation:
        if rate.failures and self._witness:
            witness, tries = self._witness, _TRIES_PER_FAILURE * rate.repeats // rate.failures
            tries = min(tries, _MOST_WATCHED // max(elements(first.call), 1))
            kernel = self._kernel(witness, tries) if self._device_lasts() else None
            return self._written(witness, [str(rate)], earlier, kernel, rate)
        name, message = first.call.label, self._failure.message
        return Explanation(name, repr(first.call), message, (str(rate),), repeats=(0, rate.repeats))

    def _written(
        self,
        witness: Witness,
        conditions: Sequence[str],
        earlier: Sequence[Call] = (),
        kernel: str | None = None,
        rate: Rate | None = None,
    ) -> Explanation:
        name, shown, message = self._failure.subcase, repr(witness.call), encodable(witness.mismatch.message)
        heading, errand = [f"{self._job.id}:{name}", shown, message, *conditions], self._job.errand
        text = script(
            heading,
            self.device,
            self.claims,
            self._imports,
            witness,
            earlier,
            prelude=errand.prelude,
            looped=errand.is_intermittent or rate is not None,
        )
        repeats = (rate.failures, rate.repeats) if rate else None
        return Explanation(name, shown, message, tuple(conditions), kernel, text, repeats=repeats)

    def _kernel(self, witness: Witness, tries: int = 1) -> str | None:
        if self._subject:  # the user's kernel is the one that is wrong
            return None
        call, raises = witness.call, witness.mismatch.symptom is Symptom.RAISED
        # With a backend written in Python, an error that passes through a mode in a backward pass aborts.
        if raises and (name := _MISSING.search(witness.mismatch.message)):
            return name[1]
        if elements(call) > _MOST_WATCHED:
            return None
        for _ in range(tries):
            self._announce(call.label)
            lockstep, returned = Lockstep(), False
            with suppress(Exception):
                run = self.device.prepare(call, _tensors(witness.reference))
                with lockstep:
                    self.device.execute(run)
                returned = True
            if (raises and (tries == 1 or not returned)) or len(set(lockstep.calls)) == 1:
                return lockstep.raiser
            if lockstep.difference and not raises:
                return lockstep.difference.operator
        return None
