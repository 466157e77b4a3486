"""The `expect` fixture of a job that explains one failure. It passes over every other subcase."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from torchstone.accuracy.expected import Expected, Mismatch, Raises, Reference
from torchstone.catalogue.calls import Call, Form
from torchstone.core.errors import encodable
from torchstone.core.results import Explanation, Failure
from torchstone.core.vocabulary import Symptom
from torchstone.device.device import Device
from torchstone.device.lockstep import Lockstep
from torchstone.explain.script import script
from torchstone.explain.shrinking import Shrinker
from torchstone.explain.trials import Trials, Witness, observe
from torchstone.judge.expect import Expect, Stop
from torchstone.judge.findings import Job
from torchstone.profile.claims import Claims

#: The subcases that are there to follow another, whose trace may be what spoils them.
_FOLLOWER = re.compile(r"@(scalars-|new-data)")
_MOST_WATCHED, _MOST_REPLAYED = 2**22, 2**13


class Explaining(Expect):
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
        self._imports, self._earlier = imports, deque[Call](maxlen=4)
        #: Of each earlier call with other arguments, the first small variant and its reference.
        self._others: dict[str, tuple[Call, Reference]] = {}

    def that(self, *args: Any, **kwargs: Any) -> None:
        """Only a call can be shrunk and written down."""

    def _call(self, call: Call, reference: Reference) -> None:
        failure = self._failure
        if call.label != failure.subcase:
            root = call.label.partition("@")[0]
            is_small = call.repeats * sum(x.size for x in call.operands) <= _MOST_REPLAYED
            is_fatal = any(loss.subcase == call.label for loss in self._job.fatal)
            if root == failure.subcase.partition("@")[0]:
                self._earlier.append(call)
            elif is_small and not is_fatal and call.form is not Form.OUT:
                self._others.setdefault(root, (call, reference))
            return
        self._announce(call.label)
        with self.device.lock:
            self.findings.explanation = self._explain(call, reference)
        raise Stop

    def _explain(self, call: Call, reference: Reference) -> Explanation | None:
        symptom = self._failure.symptom
        witness = Witness(call, reference, None, Mismatch(symptom, self._failure.message))
        conditions, kernel, earlier = list[str](), None, list[Call]()
        if symptom not in (Symptom.CRASHED, Symptom.TIMEOUT):  # another try would cost another worker
            follows = bool(_FOLLOWER.search(call.label))
            earlier = list(self._earlier) if follows else []
            if not (again := self._again(witness, earlier)):
                return None
            witness = again
            if follows:
                conditions = ["after the same call with other scalars or data"]
            elif not isinstance(reference.result, Raises):
                trials = Trials(self.device, self.claims, witness)
                own = reference in (call.expected, call.oracle_cache.get(call.op)) and not call.derived_from
                own = own and call.function in (call.op.function, *call.op.forms.values())
                conditions, witness = Shrinker(trials, own=own).shrink(), trials.best
                earlier = self._suspects(call, witness.call, conditions)
            kernel = self._kernel(witness)
        name, shown, message = call.label, repr(witness.call), encodable(witness.mismatch.message)
        heading = [f"{self._job.id}:{name}", shown, message, *conditions]
        text = script(heading, self.device, self.claims, self._imports, witness, earlier)
        return Explanation(name, shown, message, tuple(conditions), kernel, text)

    def _suspects(self, first: Call, shrunk: Call, conditions: Sequence[str]) -> list[Call]:
        """Earlier calls whose scalars or data a backend may have kept, unless the operands are to blame.

        This worker has seen them, so only the script's new process can tell whether they matter.
        """

        def shapes(call: Call) -> list[object]:
            return [(x.shape, x.dtype) for x in call.operands]

        # A cache that has the shape in its key lets every smaller call pass.
        unshrunk = shapes(first) == shapes(shrunk)
        if not unshrunk and not all(x.startswith("only with ") for x in conditions):
            return []
        others = list(self._others.values())
        alike = [pair for pair in others if shapes(pair[0]) == shapes(first)]
        chosen = dict([*others[:1], *alike[:1], *alike[-1:]])
        return [
            call
            for call, reference in chosen.items()
            if not isinstance(reference.result, Raises)
            and not observe(self.device, self.claims, call, reference)[1]
        ]

    def _again(self, first: Witness, earlier: Sequence[Call]) -> Witness | None:
        """The failure once more, since a script is written from what it leaves on the device."""
        for call in earlier:
            observe(self.device, self.claims, call, first.reference)
        run, found = observe(self.device, self.claims, first.call, first.reference)
        same = next((x for x in found if x.symptom is first.mismatch.symptom), None)
        return Witness(first.call, first.reference, run, same) if same else None

    def _kernel(self, witness: Witness) -> str | None:
        call, lockstep = witness.call, Lockstep()
        if call.repeats * sum(operand.size for operand in call.operands) > _MOST_WATCHED:
            return None
        with suppress(Exception):
            run = self.device.prepare(call, [x for x in witness.reference.outputs if isinstance(x, Expected)])
            with lockstep:
                self.device.execute(run)
        if witness.mismatch.symptom is Symptom.RAISED or len(set(lockstep.calls)) == 1:
            return lockstep.calls[-1] if lockstep.calls else None
        return lockstep.difference.operator if lockstep.difference else None
