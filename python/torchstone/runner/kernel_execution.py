"""The plan of `torchstone check`: the cases of one kernel, under no waiver that was written for another."""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from torchstone.core import dtypes
from torchstone.core.errors import UnverifiedError, UsageError, unknown
from torchstone.core.kernel import KERNEL, Kernel
from torchstone.core.results import Record, Selection
from torchstone.core.vocabulary import Capability, Symptom
from torchstone.judge.scope import Scope
from torchstone.kernels import axes
from torchstone.kernels.kernel_expect import run_case
from torchstone.kernels.opening import cases_of, operator_of
from torchstone.profile import reader
from torchstone.profile.model import Profile
from torchstone.runner import plan
from torchstone.runner.execution import Execution, Options
from torchstone.runner.followups import Steps
from torchstone.runner.inquiry import Experience, worth_checking
from torchstone.runner.outcomes import conclude
from torchstone.runner.plan import Case, Test
from torchstone.runner.protocol import BAD_KERNEL
from torchstone.runner.tasks import Done
from torchstone.runner.watching import Watching

#: So many failing cases are shrunk, and no two with one symptom in one pass. One kernel has few causes.
_MOST_EXPLAINED = 2


@cache
def test_of(axis: str) -> Test:
    needs = [Capability.BACKWARD] if axis == axes.BACKWARD else []
    return Test(KERNEL, axis, Path(axes.__file__), run_case, Scope(None, needs=needs))


def kernel_cases(kernel: Kernel, device_type: str, selection: Selection) -> list[Case]:
    if selection.ops or selection.hardware:
        raise UsageError("`check` takes neither --op nor --hw-classification; name the operator with --like")
    for name in set(selection.suites) - {KERNEL}:
        raise unknown("suite", name, [KERNEL])
    op, types = operator_of(kernel), set(map(dtypes.parse, selection.dtypes))
    if types and not kernel.domain.dtypes:
        domain = msgspec.structs.replace(kernel.domain, dtypes=selection.dtypes)
        kernel = msgspec.structs.replace(kernel, domain=domain)
    cases = [
        Case(f"{KERNEL}/{op}/{dtypes.name_of(dtype)}/{axis}", test_of(axis), op, dtype, selection.level)
        for dtype, axis in cases_of(kernel, device_type)
        if not types or dtype in types
    ]
    patterns, (index, count) = plan.case_patterns(selection), selection.shard or (1, 1)
    return [case for case in cases if not patterns or patterns.about(case.id)][index - 1 :: count]


def profile_for_a_kernel(profile: Profile) -> Profile:
    """What it says of the device stays. What it says of PyTorch's operators there does not."""
    own = tuple(x for x in profile.waivers if all(text.startswith(f"{KERNEL}/") for text in x.ids))
    return msgspec.structs.replace(
        profile,
        waivers=own,
        environments=profile.environments if own else {},
        inherit_waivers=None,
        operators=None,
        exclusions=(),
        batch_invariant=(),
        test_directories=(),
    )


class KernelExecution(Execution):
    def __init__(self, options: Options, kernel: Kernel) -> None:
        self._kernel, self._explained = kernel, Counter[tuple[bool, Symptom]]()
        profile = profile_for_a_kernel(reader.load(options.profile, options.backend))
        super().__init__(replace(options, kernel=kernel), profile)

    def select(self, selection: Selection) -> list[Case]:
        return kernel_cases(self._kernel, self.options.backend.partition(":")[0], selection)

    def _check_against_catalogue(self) -> dict[str, str]:
        if self.profile.waivers:
            self.waivers.require_matches({case.id for case in self.select(Selection())})
        return {}

    def require_cases(self) -> None:
        if not self.cases:
            known = ", ".join(case.id for case in self.select(Selection())[:2])
            raise UnverifiedError(f"no case is selected; this kernel has {known} and so on")

    def records(
        self, cases: Sequence[Case] | None = None, *, trace: bool = False
    ) -> Generator[tuple[Record, str], None, None]:
        """Only a worker imports the kernel, so only a worker finds that it was named wrongly."""
        try:
            yield from super().records(cases, trace=trace)
        except UnverifiedError as error:
            if BAD_KERNEL in str(error):
                raise UsageError(str(error).partition(BAD_KERNEL)[2]) from None
            raise

    def _settle(
        self, case: Case, done: Done, watching: Watching, experience: Experience
    ) -> Steps[tuple[Record, str]]:
        record = conclude(case, done.task.job, done.result, None, ())
        if failure := worth_checking(record):
            kind = case.test.axis == axes.BACKWARD, failure.symptom
            if self._explained[kind] or len(self._explained) >= _MOST_EXPLAINED:
                return (yield from self._judge(case, done, watching)), done.output
            self._explained[kind] += 1
        return (yield from super()._settle(case, done, watching, Experience(searches_history=False)))
