"""Holds a profile's exclusions against the catalogue. Those of a class are for `torchstone upstream`."""

from collections.abc import Sequence

from torchstone.core.errors import NoMatchError, unknown
from torchstone.profile.model import Exclusion, Profile
from torchstone.runner.plan import Case


def _meets(exclusion: Exclusion, case: Case) -> bool:
    return (
        (exclusion.operators is None or case.op_name in exclusion.operators)
        and (exclusion.dtypes is None or case.dtype_name in exclusion.dtypes)
        and exclusion.suite in (None, case.test.suite)
        and (exclusion.tests is None or case.test.axis in exclusion.tests or case.subject in exclusion.tests)
    )


def excluded(profile: Profile, catalogue: Sequence[Case]) -> dict[str, str]:
    """The reason for each case that is left out. An exclusion that leaves out none is an error."""
    reasons: dict[str, str] = {}
    for number, exclusion in enumerate(profile.exclusions):
        if exclusion.test_class:
            continue
        entry = ("exclusions", number)
        if exclusion.suite or exclusion.tests:
            _require_names(exclusion, entry, catalogue)
        if not (met := [case.id for case in catalogue if _meets(exclusion, case)]):
            raise NoMatchError("this exclusion matches no case", "exclusions", entry)
        reasons = dict.fromkeys(met, exclusion.text) | reasons
    return reasons


def _require_names(exclusion: Exclusion, entry: tuple[str, int], catalogue: Sequence[Case]) -> None:
    suites = {case.test.suite for case in catalogue}
    if exclusion.suite and exclusion.suite not in suites:
        raise NoMatchError(str(unknown("suite", exclusion.suite, suites)), exclusion.suite, entry)
    inside = [case for case in catalogue if exclusion.suite in (None, case.test.suite)]
    tests = {name for case in inside for name in (case.test.axis, case.subject) if name}
    for name in exclusion.tests or ():
        if name not in tests:
            raise NoMatchError(str(unknown("test", name, tests)), name, entry)
