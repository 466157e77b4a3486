"""Runs cases on the device that lacks capabilities, in this process. Importing this loads the device.

`leaks` covers all capabilities in one run: during each subcase, the device lacks all that it did not declare.
"""

import inspect
import io
import tempfile
import warnings
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import numpy as np
import torch

from lacking import rules, watch  # noqa: F401
from torchstone.core.vocabulary import Capability
from torchstone.device import gate, scratch
from torchstone.judge.expect import Expect
from torchstone.judge.findings import Job
from torchstone.profile.claims import Claims
from torchstone.profile.model import Profile

warnings.simplefilter("ignore")
_DEVICE = gate.open_device("sim", (), torch.float32)
_EVERY = frozenset(Capability)


class _InUse:
    """In the place of the device's lock, so that no oracle is watched."""

    def __init__(self):
        self._stacks = []

    def __enter__(self):
        self._stacks.append(ExitStack())
        if len(self._stacks) == 1:
            self._stacks[0].enter_context(watch.Watch())

    def __exit__(self, *exception):
        self._stacks.pop().close()


_DEVICE.lock = _DEVICE.modes = _InUse()


def _claims(disclaimed=()):
    return Claims(Profile(compiler="sim", capabilities=dict.fromkeys(disclaimed, False)))


def _lack(capabilities):
    watch.lacks.clear()
    watch.lacks.update(capabilities)


def _findings(case, claims, announce=lambda name: None, only=None):
    test = case.test
    job = Job(case.id, test.suite, test.axis, case.op_name, case.dtype_name, only, subject=case.subject)
    expect = Expect(job, _DEVICE, claims, announce)
    fixtures = {"op": case.op, "subject": case.subject, "dtype": case.dtype or torch.float32}
    fixtures |= {"device": _DEVICE, "expect": expect}
    wanted = inspect.signature(test.function).parameters
    with ExitStack() as stack, np.errstate(all="ignore"), redirect_stdout(io.StringIO()):
        scratch.assigned.set(Path(stack.enter_context(tempfile.TemporaryDirectory()), "scratch"))
        scratch.directory.cache_clear()
        if "device" in wanted:
            stack.enter_context(_DEVICE.lock)
        test.function(**{name: fixtures[name] for name in wanted})
    return expect.findings


def failures(case, only, *, lacking=(), disclaimed=()):
    """The subcases that fail on a device that lacks these capabilities, under a profile without those."""
    claims = _claims(disclaimed)
    if case.unclaimed_reason(claims):
        return []
    _lack(lacking)
    watch.raises = True
    try:
        return [f"{x.subcase}: {x.message}" for x in _findings(case, claims, only=only).failures]
    except NotImplementedError as error:
        return [str(error)]


class _Declared(Claims):
    """Claims every subcase, and while one runs, the least that a profile which claims it can."""

    def __init__(self, case):
        super().__init__(_claims().profile)
        self.limit_calls = True
        self._of_case, self._asked = self.needed([case.dtype], case.test.scope.needs), set()
        self._running, self._of_part, self.refused = [], set(), {}
        self.announce("")

    def unclaimed_reason(self, *, using=(), needs=(), **rest):
        """Within a subcase, this asks for a further part of it."""
        asked = self.needed(using, needs)
        self._asked, self._of_part = (self._asked, asked) if self._running else (asked, set())
        self._disclaim()

    def announce(self, name):
        """A control's subcases lie inside one another."""
        if watch.refused:
            uses = (f"{what} needs {capability}" for capability, what in watch.refused.items())
            self.refused[self._running[0] if self._running else ""] = "; ".join(uses)
        watch.refused.clear()
        self._running = [*self._running, name] if name else self._running[:-1]
        self._disclaim()

    def _disclaim(self):
        self.disclaimed = _EVERY - self._of_case - (self._asked | self._of_part if self._running else set())
        _lack(self.disclaimed)


def leaks(case):
    """How many subcases could be judged, and by name those that needed more than they declared."""
    watch.raises = False
    watch.refused.clear()
    claims = _Declared(case)
    findings = _findings(case, claims, claims.announce)
    claims.announce("")
    failed = {x.subcase: x.message for x in findings.failures if x.subcase not in claims.refused}
    known = set()
    if failed:  # some show defects of the CPU's kernels
        _lack(())
        known = {x.subcase for x in _findings(case, _claims()).failures}
        failed = {name: message for name, message in failed.items() if name not in known}
    return len(set(findings.ran) - known), claims.refused | failed
