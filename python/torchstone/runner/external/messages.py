"""What the supervisor and a worker for foreign tests tell each other."""

from dataclasses import dataclass, field
from pathlib import Path

from torchstone.core.results import Record
from torchstone.core.vocabulary import Hardware, Outcome
from torchstone.judge.findings import Findings
from torchstone.runner.protocol import Setup

#: The axis of the job that lists the tests, and of that which is their negative control.
LIST, CONTROL = "list", "control"
#: The one subcase of each test, which a waiver names.
SUBCASE = "test"


@dataclass(frozen=True, kw_only=True)
class ForeignSetup(Setup):
    suite: str
    #: The file or directory that the workers collect.
    path: Path
    #: Ids are relative to this.
    root: Path
    hardware: tuple[Hardware, ...] = ()


@dataclass(frozen=True)
class Listed:
    id: str
    #: The OpInfo's name without and with its variant.
    op: str | None = None
    op_name: str | None = None
    dtype_name: str | None = None
    #: Why the profile leaves it out, if it does.
    unclaimed_reason: str | None = None

    def record(self, outcome: Outcome, reason: str | None = None) -> Record:
        return Record(self.id, self.id.partition("/")[0], self.op, self.dtype_name, outcome, None, 0, reason)


@dataclass
class Listing(Findings):
    tests: list[Listed] = field(default_factory=list)
