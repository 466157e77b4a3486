"""The output directory. Files that Torchstone did not write are never touched."""

import fcntl
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType

import msgspec

from torchstone.core.errors import TorchstoneError, UsageError
from torchstone.core.results import Record, Results, encode
from torchstone.reports import details, html, junit, markdown, summary_json, supported
from torchstone.reports.causes import Cause
from torchstone.reports.loading import HEAD, JOURNAL, RESULTS, directory_of, load

SUMMARY, PREVIOUS = "summary.txt", "previous.json"
#: Where a case's output and its script go.
LOG, SCRIPT = ("logs", ".case.log"), ("repro", ".repro.py")

_JSON = b'{\n"format": '
#: How each of Torchstone's files begins.
_SIGNS = {RESULTS: _JSON, HEAD: _JSON, PREVIOUS: _JSON, SUMMARY: b"Torchstone ", JOURNAL: b'{"id":'}
_PAGES = {
    "junit.xml": junit.SIGN,
    "summary.md": markdown.SIGN,
    "supported.md": markdown.SIGN,
    "report.html": html.SIGN,
    "summary.json": summary_json.SIGN,
    details.DETAILS: details.SIGN,
}


def _is_foreign(path: Path, sign: bytes) -> bool:
    """A file that a full disk cut short, or left empty, is still Torchstone's."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        return not sign.startswith(file.read(len(sign)))


def _write(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def attachment(directory: Path, name: str | None, kind: tuple[str, str]) -> str | None:
    """The text of a record's log or script. Results may come from anyone, so no other file is read."""
    if name and re.fullmatch(rf"{kind[0]}/[\w.-]+{re.escape(kind[1])}", name):
        with suppress(OSError):
            return (directory / name).read_text(encoding="utf-8", errors="replace")
    return None


def write_pages(
    results: Results,
    causes: Sequence[Cause],
    source: Path,
    target: Path,
    options: Sequence[str] = (),
    diagnosis: str | None = None,
) -> None:
    """Every report but summary.txt. `source` is the results or their directory, with the logs and scripts."""
    directory = directory_of(source)

    def script(record: Record) -> str | None:
        return attachment(directory, record.script, SCRIPT)

    pages: dict[str, Callable[[], str]] = {
        "junit.xml": lambda: junit.render(results),
        "summary.md": lambda: markdown.render(results, causes),
        "report.html": lambda: html.render(results, causes, script),
        "supported.md": lambda: supported.render(results),
        "summary.json": lambda: summary_json.render(results, causes, source, options, diagnosis),
        details.DETAILS: lambda: details.render(results, causes, options, diagnosis),
    }
    for name, render in pages.items():
        if _is_foreign(target / name, _PAGES[name].encode()):
            print(f"torchstone: {target / name} is not Torchstone's, and stays as it is", file=sys.stderr)
        else:
            _write(target / name, render().encode(errors="backslashreplace"))


class OutputDirectory:
    """Records go to a journal as they come, which results.json replaces at the end."""

    def __init__(self, path: Path, resumed: Results | None = None) -> None:
        self.path, self.results = path, path / RESULTS
        try:
            (path / LOG[0]).mkdir(parents=True, exist_ok=True)
            self._claim()
            for name, sign in _SIGNS.items():
                if _is_foreign(path / name, sign):
                    advice = "move it, or choose another --out"
                    raise UsageError(f"{path / name} exists and is not Torchstone's; {advice}")
            if resumed:
                self._reopen(resumed)
            else:
                self._retire_previous_run()
            for name, text in {SUMMARY: "Torchstone ", **_PAGES}.items():
                if not _is_foreign(path / name, text.encode()):
                    (path / name).unlink(missing_ok=True)
            self._journal = (path / JOURNAL).open("ab", buffering=0)
        except OSError as error:
            raise UsageError(f"cannot write to {path}: {error.strerror}") from None

    def _claim(self) -> None:
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {self.path}; choose another --out") from None
        except OSError:  # some network file systems have no locks
            pass

    def _retire_previous_run(self) -> None:
        """An old verdict must not outlive a run that ends early; it moves to previous.json."""
        if self.results.exists():
            self.results.replace(self.path / PREVIOUS)
        elif (self.path / HEAD).exists():
            with suppress(UsageError):
                _write(self.path / PREVIOUS, encode(load(self.path)))
        old = [path for folder, suffix in (LOG, SCRIPT) for path in self.path.glob(f"{folder}/*{suffix}")]
        for path in (self.path / HEAD, self.path / JOURNAL, *old):
            path.unlink(missing_ok=True)

    def _reopen(self, results: Results) -> None:
        records = (*results.controls, *results.cases)
        _write(self.path / JOURNAL, b"".join(msgspec.json.encode(record) + b"\n" for record in records))
        total = len(results.cases) + results.not_run
        self.begin(msgspec.structs.replace(results, controls=[], cases=[], not_run=total))
        self.results.unlink(missing_ok=True)

    def __enter__(self) -> "OutputDirectory":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        empty = not self._journal.tell()
        self._journal.close()
        if empty or self.results.exists():
            for name in (HEAD, JOURNAL):
                (self.path / name).unlink(missing_ok=True)
        os.close(self._lock)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TorchstoneError(
                f"cannot write to {self.path}: {error.strerror}. What finished is kept; --resume goes on."
            ) from None

    def begin(self, head: Results) -> None:
        with self._writing():
            _write(self.path / HEAD, encode(head))

    def attach(self, record: Record, kind: tuple[str, str], text: str) -> str:
        # The checksum keeps `T` and `t` apart where the file system ignores case.
        stem = re.sub(r"[^\w.]+", "-", record.id, flags=re.ASCII)[:160]
        name = f"{kind[0]}/{stem}-{zlib.crc32(record.id.encode()):08x}{kind[1]}"
        with self._writing():
            (self.path / kind[0]).mkdir(exist_ok=True)
            (self.path / name).write_text(text, encoding="utf-8", errors="backslashreplace")
        return name

    def append(self, record: Record, output: str) -> None:
        """An explanation comes with the text of its script, and is left with the name of that file."""
        if output and record.outcome.fails_run:
            record.log = self.attach(record, LOG, output)
        if record.explanation and record.explanation.script:
            name = self.attach(record, SCRIPT, record.explanation.script)
            record.explanation = msgspec.structs.replace(record.explanation, script=name)
        line = msgspec.json.encode(record) + b"\n"
        with self._writing():
            while line:
                line = line[self._journal.write(line) :]

    def finish(
        self,
        results: Results,
        causes: Sequence[Cause],
        summary: str,
        options: Sequence[str] = (),
        diagnosis: str | None = None,
    ) -> None:
        with self._writing():
            _write(self.path / SUMMARY, summary.encode())
            write_pages(results, causes, self.path, self.path, options, diagnosis)
            _write(self.results, encode(results))
