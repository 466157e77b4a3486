"""The format of results.json. It holds no timings, so equal runs give equal bytes."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import Any

import msgspec

from torchstone.core.errors import Exit
from torchstone.core.extent import Extent
from torchstone.core.kernel import Kernel
from torchstone.core.vocabulary import Hardware, Level, OracleKind, Outcome, Symptom

FORMAT = 1
#: The suite of the negative controls, which every run has, whatever it selects.
CONTROLS = "controls"
#: The suites of tests that are not Torchstone's: a profile's own directories, and PyTorch's.
EXTRA, UPSTREAM = FOREIGN_SUITES = ("extra", "upstream")
#: The suite of recorded calls, whose ids end in a model's name.
MODELS = "models"
#: The axis whose calls are drawn from the operators' spaces, by `--explore` too.
COMBINATIONS = "combinations"
#: The suite of compiled calls and programs.
COMPILE = "compile"
#: The axes of generated programs, of which `--explore` draws more.
PROGRAM, PROGRAMS = "program", "programs"
#: Before the name of a subcase that is right by itself, and wrong in one graph with others.
PACKED = "in-a-pack/"
#: How the ids of the cases end to which `--explore` adds subcases.
EXPLORED = tuple(f"/{axis}" for axis in (COMBINATIONS, PROGRAM, PROGRAMS))
#: How the reason in `Record.unverified` begins if a fallback to the CPU could have gone unseen.
UNWATCHED = "not watched for a fallback to the CPU: "
#: The fact of the environment that names the settings which the backend changed as it loaded.
LEFT_AT_IMPORT = "left_at_import"
#: What joins the two parts of an unplaced failure's message.
THEN = "; then "


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    subcase: str
    symptom: Symptom
    message: str
    call: str = ""
    #: The least and greatest magnitude of the first operand at the wrong elements.
    magnitudes: tuple[float, float] | None = None
    #: The greatest error, as a multiple of its bound.
    excess: float | None = None
    extent: Extent | None = None
    #: An operand did not reach the device as intended, so the operator is not to blame.
    unplaced: bool = False
    #: In `torchstone check`, the kernel raised on purpose.
    refusal: bool = False

    @property
    def own_message(self) -> str:
        """What the subcase itself gave, without the words on an operand that could not be placed."""
        return self.message.partition(THEN)[2] if self.unplaced else self.message


class Waived(msgspec.Struct, frozen=True, omit_defaults=True):
    subcase: str
    symptom: Symptom
    #: The position of the waiver in the profile, from 0. Inherited waivers follow its own.
    waiver: int
    extent: Extent | None = None


class Explanation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The first failure of a case, made as small and as plain as it can be."""

    subcase: str
    call: str
    message: str
    #: What it depends on: without any one of these, the call passes.
    conditions: tuple[str, ...] = ()
    #: The first ATen operator in it that goes wrong.
    kernel: str | None = None
    #: The file of a script that shows it, relative to results.json.
    script: str | None = None
    #: For an intermittent failure: how many repeats failed, and how many there were.
    repeats: tuple[int, int] | None = None
    #: The cases that have to run before it, in the same process.
    after: tuple[str, ...] = ()


class Missing(msgspec.Struct, frozen=True, omit_defaults=True, order=True):
    """A kernel that a case needs, and that the backend lacks."""

    #: Such as `aten::add.out`; empty if the device cannot hold the dtype at all.
    overload: str
    #: Given if the backend has the kernel, but not for this dtype.
    dtype: str = ""


class Record(msgspec.Struct, omit_defaults=True):
    """The result of one case."""

    id: str
    suite: str
    op: str | None
    dtype: str | None
    outcome: Outcome
    #: The weakest kind that a comparison used; None if there was none.
    oracle: OracleKind | None
    checks: int
    #: Why the case is unclaimed or unverified.
    reason: str | None = None
    failures: list[Failure] = []
    waived: list[Waived] = []
    #: How many subcases were outside the profile, or had nothing to be compared with, by reason.
    unclaimed: dict[str, int] = {}
    unverified: dict[str, int] = {}
    #: The file with what the case printed and its stack traces, relative to results.json.
    log: str | None = None
    #: The position in the profile, from 0, of the tolerance without which it would have failed.
    tolerance: int | None = None
    #: The ATen overloads that were seen to compute on the CPU.
    fallbacks: list[str] = []
    #: The error and the bound, in ULP, of the passing element that came nearest to its bound.
    ulp: tuple[float, float] | None = None
    explanation: Explanation | None = None
    #: The settings of the process that its kernels left changed.
    left_changed: list[str] = []
    #: How many subcases `--explore` added.
    explored: int = 0
    #: All the kernels that its subcases need and the backend lacks, not only the first that raised.
    missing: list[Missing] = []
    #: In `torchstone check`, how often the user's kernel was called.
    kernel_calls: int = 0
    #: How many of a model's calls ran at less than their recorded size.
    cut_down: int = 0
    #: By ATen overload, how many calls reached a kernel that an import put in the place of PyTorch's.
    overrides: dict[str, int] = {}

    @property
    def reruns(self) -> list[str]:
        """The ids that show its failures again. The case by itself lacks the subcases of `--explore`."""
        names = dict.fromkeys(failure.subcase for failure in self.failures if failure.subcase)
        is_drawn = self.id.endswith(EXPLORED) and any("+data=" in f"+{name}" for name in names)
        return [f"{self.id}:{name}" for name in names] if is_drawn else [self.id]

    @property
    def script(self) -> str | None:
        return self.explanation.script if self.explanation else None

    @property
    def is_control(self) -> bool:
        return self.suite == CONTROLS


class Verdict(StrEnum):
    CONFORMANT = "conformant"
    WITH_LIMITS = "conformant-with-limits"
    PARTIAL = "partial"
    NOT_CONFORMANT = "not-conformant"
    UNVERIFIED = "unverified"
    INCOMPLETE = "incomplete"

    @property
    def status(self) -> Exit:
        return {
            Verdict.NOT_CONFORMANT: Exit.NOT_CONFORMANT,
            Verdict.UNVERIFIED: Exit.UNVERIFIED,
            Verdict.INCOMPLETE: Exit.INTERRUPTED,
        }.get(self, Exit.CONFORMANT)


class Explore(msgspec.Struct, frozen=True):
    seconds: float
    seed: int


class Selection(msgspec.Struct, frozen=True):
    level: Level = Level.STANDARD
    suites: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    #: (I, N), with I from 1.
    shard: tuple[int, int] | None = None
    hardware: tuple[Hardware, ...] = ()
    explore: Explore | msgspec.UnsetType = msgspec.UNSET
    #: The shipped models and the recordings, as `--model` gave them.
    models: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    #: The seconds of `--time-limit`.
    time_limit: float | msgspec.UnsetType = msgspec.UNSET

    @property
    def is_partial(self) -> bool:
        narrowed = self.suites or self.ops or self.dtypes or self.cases or (self.shard and self.shard[1] > 1)
        return bool(narrowed or self.hardware or self.models or self.time_limit) or self.level is Level.SMOKE


class Contract(msgspec.Struct, frozen=True):
    torchstone: str
    #: SHA-256 of the code and tables that decide what is run and what passes.
    digest: str
    backend: str
    imports: tuple[str, ...]
    selection: Selection
    profile: dict[str, Any]
    strict_waivers: bool
    #: In a run of PyTorch's own tests, SHA-256 of the files that ran.
    upstream: str | None = None
    #: What `torchstone check` judged.
    kernel: Kernel | msgspec.UnsetType = msgspec.UNSET


class Limit(msgspec.Struct, frozen=True):
    """A declaration of the profile that took effect."""

    kind: str
    text: str
    cases: int


class Results(msgspec.Struct, frozen=True):
    """A run of Torchstone."""

    format: int
    verdict: Verdict
    limits: list[Limit]
    contract: Contract
    environment: dict[str, str]
    counts: dict[Outcome, int]
    controls: list[Record]
    cases: list[Record]
    #: The selected cases that have no record, since the run ended early.
    not_run: int = 0
    #: SHA-256 of all the above. It shows a casual edit, and cannot show a careful one.
    seal: str = ""


def count(records: Sequence[Record]) -> dict[Outcome, int]:
    found = Counter(record.outcome for record in records)
    return {outcome: found[outcome] for outcome in Outcome}


def seal_of(results: Results) -> str:
    return hashlib.sha256(msgspec.json.encode(msgspec.structs.replace(results, seal=""))).hexdigest()


def encode(results: Results) -> bytes:
    """JSON with one case on each line, for grep and diff."""
    fields = []
    for name, value in msgspec.structs.asdict(results).items():
        if name in ("controls", "cases"):
            text = b"[\n" + b",\n".join(map(msgspec.json.encode, value)) + b"\n]"
        else:
            text = msgspec.json.format(msgspec.json.encode(value))
        fields.append(b'"%s": %s' % (name.encode(), text))
    return b"{\n" + b",\n".join(fields) + b"\n}\n"
