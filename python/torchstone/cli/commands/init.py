"""`torchstone init`: probes a backend, and writes its first profile or widens one."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import msgspec

from torchstone.cli.options import options_of
from torchstone.cli.profile_update import update_profile
from torchstone.core.errors import Exit, UnverifiedError, UsageError, printable
from torchstone.core.vocabulary import Capability, Outcome
from torchstone.profile import writing
from torchstone.profile.model import Profile
from torchstone.reports.wording import counted

if TYPE_CHECKING:
    from torchstone.cli.survey import Survey

_MOST_CASES, _MOST_NAMES = 5, 40


def main(given: Namespace) -> Exit:
    if given.update and (given.compiler or given.export_compiler):
        raise UsageError("--update takes the compiler from the profile")
    if given.update:
        return update_profile(given)
    path = given.file
    if path.exists() or not path.parent.is_dir():
        raise UsageError(
            f"{path} exists; name another file, or widen it with --update"
            if path.exists()
            else f"{path.parent} is no directory"
        )
    if given.export_compiler is not None and not re.fullmatch(r"[\w.]+:[\w.]+", given.export_compiler):
        raise UsageError(f"--export-compiler takes MODULE:FUNCTION, and not {given.export_compiler!r}")
    known = Profile(compiler=given.compiler, export_compiler=given.export_compiler)
    if known.compiler or known.export_compiler:
        given.backend = given.backend or "cpu"
        known = msgspec.structs.replace(known, compiler_only=known.is_hosted_compiler(given.backend))
    options = options_of(given)
    from torchstone.cli.probing import survey

    found = survey(options, known, is_first=True)
    if not found.operators:
        raise found.stopped or UnverifiedError("no operator runs on the device, so there is nothing to claim")
    try:
        with path.open("x", encoding="utf-8") as file:
            print(*_lines(found), sep="\n", file=file)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    claimed = f"{counted(len(found.operators), 'operator')} in {counted(len(found.dtypes), 'dtype')}"
    wrote = f"Wrote {path}: it claims {claimed}, and leaves out {len(found.lacking)} capabilities."
    print(*map(printable, (wrote, *_remarks(found), *_unprobed(found))), sep="\n")
    if found.stopped:
        raise found.stopped
    return Exit.CONFORMANT


def _remarks(found: "Survey") -> Iterator[str]:
    if found.flushes:
        yield "It declares flush_to_zero, since subnormals act as zeros. Remove that if it is a bug."
    if Capability.MEMORY_FORMAT in found.lacking:
        yield "It leaves out memory_format, since no result is channels-last. Claim that if it is a bug."
    slow = [record for record in found.wrong if record.outcome is Outcome.TIMEOUT]
    if wrong := [record for record in found.wrong if record.outcome is not Outcome.TIMEOUT]:
        yield f"Of the cases that it claims, {len(wrong):,} failed already; `torchstone run` says how."
        for record in list({record.op: record for record in reversed(wrong)}.values())[::-1][:_MOST_CASES]:
            yield f"  {record.id}: {record.failures[0].message[:200]}"
    if slow:
        names = _listed(sorted({str(record.op) for record in slow}))
        yield f"It claims {counted(len(slow), 'case')} that timed out; try a longer --timeout for {names}."
    if found.failing:
        yield 'It claims these capabilities, which failed without a sign of "not implemented":'
        yield from (f"  {name}: {message[:200]}" for name, message in found.failing.items())


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _unprobed(found: "Survey") -> Iterator[str]:
    if found.stopped or found.unprobed_operators:
        yield "The probe ended early. What it did not reach is claimed:"
    if operators := found.unprobed_operators:
        yield f"  {counted(len(operators), 'operator')} not probed: {_listed(operators)}"
    if capabilities := [name for name in Capability if name not in found.tried]:
        why = (
            "  capabilities not probed"
            if found.stopped
            else "Claimed, though nothing that needs them can run"
        )
        yield f"{why}: {_listed(capabilities)}"
    if found.stopped and found.flushes is None:
        yield "  not probed: flush_to_zero"


def _lines(found: "Survey") -> Iterator[str]:
    yield "# This leaves out what the backend lacks, and nothing that it gets wrong. Widen it over time."
    yield from (writing.comment(line.strip()) for line in _unprobed(found))
    yield from ("format = 1", f"device = {writing.string(found.options.backend)}")
    if found.options.imports:
        yield writing.array("imports", found.options.imports)
    for key in ("compiler", "export_compiler"):
        if name := getattr(found.known, key):
            yield f"{key} = {writing.string(name)}"
    if found.known.compiler_only:
        yield "compiler_only = true"
    yield writing.array("dtypes", found.dtypes)
    if found.lacks_operators:
        yield writing.array("operators", found.operators)
    if found.lacking:
        yield from ("", "[capabilities]")
    for name in filter(found.lacking.__contains__, Capability):
        yield from (writing.comment(found.lacking[name][:104]), f"{name} = false")
    if found.flushes:
        yield from ("", "[numerics]", writing.comment(found.flushes[:200]), "flush_to_zero = true")
    for types, operators in found.gaps.items():
        yield from ("", writing.exclusion(operators, types, writing.NOT_IMPLEMENTED))
