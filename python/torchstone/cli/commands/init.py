"""`torchstone init`: probes a backend, and writes its first profile."""

from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchstone.cli.options import options_of
from torchstone.core.errors import Exit, UnverifiedError, UsageError, printable
from torchstone.profile import writing
from torchstone.reports.wording import counted

if TYPE_CHECKING:
    from torchstone.cli.probing import Survey


def main(given: Namespace) -> Exit:
    path = given.file
    if path.exists() or not path.parent.is_dir():
        raise UsageError(
            f"{path} exists; name another file" if path.exists() else f"{path.parent} is no directory"
        )
    options = options_of(given)
    from torchstone.cli.probing import survey

    found = survey(options)
    if not found.operators:
        raise UnverifiedError("no operator runs on the device, so there is nothing to claim")
    try:
        with path.open("x", encoding="utf-8") as file:
            print(*_lines(options.backend, options.imports, found), sep="\n", file=file)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    claimed = f"{counted(len(found.operators), 'operator')} in {counted(len(found.dtypes), 'dtype')}"
    print(printable(f"Wrote {path}: it claims {claimed}, and leaves out {len(found.lacking)} capabilities."))
    if found.wrong:
        print(f"Of the cases that it claims, {found.wrong:,} failed already; `torchstone run` says how.")
    return Exit.CONFORMANT


def _lines(backend: str, imports: tuple[str, ...], found: "Survey") -> Iterator[str]:
    yield "# This leaves out what the backend lacks, and nothing that it gets wrong. Widen it over time."
    yield from ("format = 1", f"device = {writing.string(backend)}")
    if imports:
        yield writing.array("imports", imports)
    yield writing.array("dtypes", found.dtypes)
    if found.lacks_operators:
        yield writing.array("operators", found.operators)
    if found.lacking:
        yield from ("", "[capabilities]")
    for name, sign in found.lacking.items():
        yield from (writing.comment(sign[:104]), f"{name} = false")
    for types, operators in found.gaps.items():
        yield from (
            "",
            "[[exclusions]]",
            writing.array("operators", operators),
            writing.array("dtypes", types),
        )
        yield 'reason = "not implemented in these dtypes"'
