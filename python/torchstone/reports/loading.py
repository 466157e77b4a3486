"""Reads results.json, or what a killed run left in its place."""

import codecs
from pathlib import Path

import msgspec

from torchstone.core.errors import UsageError
from torchstone.core.results import FORMAT, Record, Results
from torchstone.reports.assembly import assemble, profile_of

MOST_BYTES = 2**30
RESULTS, JOURNAL = "results.json", "journal.jsonl"
#: Results without records, which are written before the first and removed after the last.
HEAD = "incomplete.json"


class _Version(msgspec.Struct):
    format: int


def has_results(directory: Path) -> bool:
    return (directory / RESULTS).exists() or (directory / HEAD).exists()


def directory_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def load(path: Path) -> Results:
    """`path` is a results file or an output directory."""
    if path.is_dir():
        killed = (path / HEAD).exists() and not (path / RESULTS).exists()
        path = path / (HEAD if killed else RESULTS)
    results = decode(_content(path), str(path))
    return _with_journal(results, path.with_name(JOURNAL)) if path.name == HEAD else results


def decode(content: bytes, name: str) -> Results:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = content.decode("utf-16", "replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    try:
        if (version := msgspec.json.decode(content, type=_Version).format) != FORMAT:
            raise UsageError(f"{name} has format {version}, and this release reads format {FORMAT}")
        results = msgspec.json.decode(content, type=Results)
        profile_of(results.contract)
    except msgspec.ValidationError as error:
        raise UsageError(f"{name} does not hold Torchstone's results: {error}") from None
    except (ValueError, RecursionError) as error:
        problem = "is cut short" if "truncated" in str(error) else f"is not valid JSON: {error}"
        raise UsageError(f"{name} {problem}") from None
    return results


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path}: results can have at most {MOST_BYTES // 2**30} GiB")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _with_journal(head: Results, journal: Path) -> Results:
    """The last line may have been cut off, and then its case has not finished."""
    records: dict[str, Record] = {}
    lines = _content(journal).split(b"\n")[:-1] if journal.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            record = msgspec.json.decode(line, type=Record)
        except ValueError as error:
            raise UsageError(f"{journal}:{number}: not a record: {error}") from None
        records[record.id] = record
    left = head.not_run - sum(not record.is_control for record in records.values())
    return assemble(head.contract, head.environment, records.values(), not_run=max(left, 0), interrupted=True)
