"""Results made by hand, for the tests of what reads them."""

import msgspec

from torchstone.core.results import Contract, Failure, Record, Selection, encode
from torchstone.core.vocabulary import Outcome, Symptom
from torchstone.profile.model import Profile
from torchstone.reports.assembly import assemble
from torchstone.reports.cut_short import STOPPED

WRONG = Failure("a", Symptom.VALUE, "got 1, expected 2")
MISSING = Failure("a", Symptom.RAISED, "NotImplementedError: Could not run 'aten::neg.out'")


def record(case_id, *failures, **fields):
    suite, *rest = case_id.split("/")
    op, dtype = rest[:2] if len(rest) == 3 else (None, None)
    made = Record(case_id, suite, op, dtype, Outcome.FAILED if failures else Outcome.PASSED, None, 1)
    checks = int(MISSING not in failures)
    return msgspec.structs.replace(made, **{"failures": list(failures), "checks": checks} | fields)


def stopped(case_id):
    return record(case_id, outcome=Outcome.UNVERIFIED, reason=STOPPED, checks=0)


def results(cases, /, *, control=None, profile=None, not_run=0, interrupted=False, **selection):
    """Of a run with a time limit."""
    declared = msgspec.to_builtins(profile or Profile())
    contract = Contract("0", "0", "cpu", (), Selection(**{"time_limit": 60.0} | selection), declared, True)
    records = [control or record("controls/wrong-value"), *cases]
    return assemble(contract, {}, records, not_run=not_run, interrupted=interrupted)


def save(directory, run):
    directory.mkdir(exist_ok=True)
    (directory / "results.json").write_bytes(encode(run))
    return str(directory)
