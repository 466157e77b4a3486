"""Exit statuses, and the errors that end a command with a message and no traceback."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    CONFORMANT = 0
    NOT_CONFORMANT = 1
    USAGE = 2
    UNVERIFIED = 3
    INTERNAL = 70
    INTERRUPTED = 130


class TorchstoneError(Exception):
    status = Exit.INTERNAL


class UsageError(TorchstoneError):
    """A bad option or profile."""

    status = Exit.USAGE


class NoMatchError(UsageError):
    """An entry of a profile names what does not exist. The reader finds its line from `word`."""

    def __init__(self, problem: str, word: str, entry: tuple[str, int] | None = None) -> None:
        super().__init__(problem)
        self.word, self.entry = word, entry


class UnverifiedError(TorchstoneError):
    """The backend is unavailable, or there is nothing to run."""

    status = Exit.UNVERIFIED


class AbsentError(UnverifiedError):
    """This machine, or this build of torch, has no such device. A broken one raises the base class."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question to append to an error, or nothing when no known name is near."""
    spellings = {candidate.lower(): candidate for candidate in sorted(known)}
    near = difflib.get_close_matches(name.lower(), spellings, n=3)
    return f"; did you mean {' or '.join(repr(spellings[n]) for n in near)}?" if near else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    known = sorted(known)
    choices = f"; choose from {', '.join(known)}" if 0 < len(known) <= 24 else ""
    return UsageError(f"unknown {kind} {name!r}{suggestion(name, known) or choices}")


def encodable(text: str) -> str:
    """A backend's message may hold lone surrogates, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()


def printable(text: str) -> str:
    """Text from a backend or a profile, unable to move the cursor or to start a line of its own."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def describe_exception(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__
