"""`torchstone init --update`: probes a backend, and widens its profile."""

import codecs
import os
import shutil
import tempfile
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from torchstone.cli.options import options_of
from torchstone.core.errors import Exit, NoMatchError, TorchstoneError, UnverifiedError, UsageError, printable
from torchstone.profile import reader
from torchstone.profile.model import Profile
from torchstone.reports.changes import shrunken_claims
from torchstone.reports.wording import counted, some

if TYPE_CHECKING:
    from torchstone.cli.survey import Survey
    from torchstone.profile.updating import Evidence, Update

_MOST_NAMES = 20
#: With these codecs a byte-order mark is one more character, and so is written back.
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def update_profile(given: Namespace) -> Exit:
    path, given.profile = given.file, str(given.file.absolute())
    if not path.is_file():
        raise UsageError(f"{path} is no file; without --update, `init` writes a first profile")
    if not all(os.access(x, os.W_OK) for x in (path, path.resolve().parent)):
        raise UsageError(f"cannot update {path}: it or its directory is read-only")
    options = options_of(given)
    from torchstone.cli.probing import survey
    from torchstone.profile.updating import widened
    from torchstone.runner.execution import Execution

    found = survey(replace(options, profile=None), Execution(options).profile)
    if found.stopped or not found.operators:
        print(printable(f"{path} is unchanged."))
        raise found.stopped or UnverifiedError("no operator runs on the device")
    content = _read(path)  # only now, since it may have been edited during the probe
    old, codec = reader.parse(content, str(path)), _WIDE.get(content[:2], "utf-8")
    update = widened(content.decode(codec), _evidence(found, old))
    if (new := update.text.encode(codec)) == content:
        lines = [f"{path} is unchanged: it already claims all that was seen to run."]
    else:
        _require_wider(old, new, path, options.backend)
        _write(path, new)
        lines = [f"Updated {path}.", *_changes(update), *_failing(found, update)]
    print(*map(printable, (*lines, *_held_back(found, old))), sep="\n")
    return Exit.CONFORMANT


def _has_all_operators(found: "Survey", profile: Profile) -> bool:
    """A new dtype is claimed for every operator, so all of them must have been tried in it."""
    if not found.options.selection.ops:
        return True
    return profile.operators is not None and {op for op, _ in found.asked} >= set(profile.operators)


def _usable_dtypes(found: "Survey") -> frozenset[str]:
    return frozenset(dtype for (_, dtype), x in found.typical.items() if x.checks) & frozenset(found.dtypes)


def _evidence(found: "Survey", profile: Profile) -> "Evidence":
    from torchstone.profile.updating import Evidence

    probed = frozenset(found.asked)
    return Evidence(
        probed,
        running=frozenset(pair for pair in probed if found.typical[pair].checks),
        absent=frozenset(filter(found.is_absent, probed)),
        dtypes=_usable_dtypes(found) if _has_all_operators(found, profile) else frozenset(),
        capabilities=frozenset(found.working),
    )


def _require_wider(old: Profile, content: bytes, path: Path, backend: str) -> None:
    """The new text is held to what `run` and `diff` will ask of it."""
    from torchstone.runner import exclusions, plan

    try:
        new = reader.parse(content, "the new profile")
        exclusions.excluded(new, plan.all_cases(backend))
    except (UsageError, NoMatchError) as error:
        raise TorchstoneError(f"{path} is unchanged, since the update would be invalid: {error}") from None
    if shrunk := next(shrunken_claims(old, new), None):
        raise TorchstoneError(f"{path} is unchanged, since the update would narrow a claim: {shrunk}")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the profile {path}: {error.strerror}") from None


def _write(path: Path, content: bytes) -> None:
    """In one step, through a link, and with the file's permissions."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".torchstone-", dir=target.parent) as directory:
            draft = Path(directory, target.name)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}, which is unchanged: {error.strerror}") from None


def _by_operator(pairs: Iterable[tuple[str, str]]) -> list[str]:
    types = defaultdict(list)
    for name, dtype in pairs:
        types[name].append(dtype)
    return [f"{name} ({some(own, 4)})" for name, own in types.items()]


def _changes(update: "Update") -> Iterator[str]:
    for what, names in (
        ("Added operators", update.operators),
        ("Added dtypes", update.dtypes),
        ("Added capabilities", update.capabilities),
        ("No longer excluded", _by_operator(update.freed)),
        ("Of the new claims, excluded as not implemented", _by_operator(update.gaps)),
    ):
        if names:
            yield f"  {what}: {some(names, _MOST_NAMES)}"


def _failing(found: "Survey", update: "Update") -> Iterator[str]:
    records = (record for pair, record in found.typical.items() if pair in update.claimed)
    if failing := sorted(record.id for record in records if record.outcome.fails_run):
        yield f"It now claims {counted(len(failing), 'case')} that failed already: {some(failing, 5)}"


def _held_back(found: "Survey", profile: Profile) -> Iterator[str]:
    if profile.dtypes is None or _has_all_operators(found, profile):
        return
    if names := sorted(_usable_dtypes(found) - set(profile.dtypes)):
        yield f"Dtypes that run, and that only a probe without --op adds: {some(names, _MOST_NAMES)}"
