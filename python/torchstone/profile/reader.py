"""Reads a profile. Every error names the file, the line and, for a wrong name, the nearest right one.

Only the names of operators and dtypes need torch, so it is imported when one of those is read.
"""

import codecs
import re
import tomllib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from torchstone.core import ids
from torchstone.core.errors import NoMatchError, UsageError, unknown
from torchstone.core.numerics import Numerics
from torchstone.core.vocabulary import FACTS, Capability, Symptom
from torchstone.profile.model import (
    MOST_FACTOR,
    Exclusion,
    Profile,
    Tolerance,
    Upstream,
    Waiver,
    parse_size,
    release_of,
)

MOST_BYTES = 4 * 2**20
SHIPPED = Path(__file__).with_name("shipped")
WAIVABLE = [s for s in Symptom if s not in (Symptom.TAMPERING, Symptom.STALE_WAIVER, Symptom.SUITE_ERROR)]

_ARRAYS: dict[str, Any] = {"waivers": Waiver, "exclusions": Exclusion, "tolerances": Tolerance}
_IMPORT = re.compile(r"\w+(\.\w+)*(:\w+(\.\w+)*)?")

#: An array of tables, and a position in it.
_Entry = tuple[str, int] | None
_Naming = TypeVar("_Naming", Profile, Exclusion, Tolerance)


def load(choice: str | None, backend: str, *, names: bool = True) -> Profile:
    """The profile that `--profile` names; without that option, the one shipped for the device type.

    Without `names`, operators and dtypes stay as they were written.
    """
    if choice is None:
        return shipped(backend.partition(":")[0])
    return Profile() if choice == "none" else parse(_content(choice), choice, names=names)


def located(choice: str | None, error: NoMatchError) -> UsageError:
    """The error, with the file and the line of the entry that it is about."""
    if choice is None or choice == "none":
        return error
    return _Reader(_text(_content(choice), choice), choice).error(error.word, error, error.entry)


@cache
def shipped(device_type: str) -> Profile:
    """A shipped profile is `profile.toml` followed by the waivers in the other files of its directory."""
    directory = next((path for path in SHIPPED.iterdir() if path.name == device_type), None)
    if directory is None:
        return Profile()
    parts = sorted(directory.glob("*.toml"), key=lambda path: (path.name != "profile.toml", path.name))
    content = b"\n".join(path.read_bytes() for path in parts)
    return parse(content, f"the shipped {device_type} profile", names=False)


def inherited(profile: Profile) -> Profile | None:
    return shipped(profile.inherit_waivers) if profile.inherit_waivers else None


def newest_torch(profile: Profile, backend: str) -> str | None:
    """The profile's own, or else a shipped one's. Every device runs some of the code that the CPU does."""
    return profile.newest_torch or load(None, backend).newest_torch or shipped("cpu").newest_torch


def _content(path: str) -> bytes:
    return _read_file(path) if Path(path).is_file() else _read_pipe(path)


@cache
def _read_pipe(path: str) -> bytes:
    """As from a shell's `<(…)`, which can be read only once."""
    return _read_file(path)


def _read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the profile {path}: {error.strerror}") from None
    if len(content) > MOST_BYTES:
        raise UsageError(f"{path}: a profile can have at most {MOST_BYTES // 2**20} MiB")
    return content


def _text(content: bytes, name: str) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub(r"\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: the file is not UTF-8; save it in that encoding") from None


def parse(content: bytes, name: str, *, names: bool = True) -> Profile:
    text = _text(content, name)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(f"{name}{f':{line[1]}' if line else ''}: not valid TOML: {error}") from None
    reader = _Reader(text, name)
    profile = reader.profile(table)
    return reader.with_true_names(profile) if names else profile


def _operators(name: str) -> list[str]:
    from torchstone.operators.names import resolve

    return [op.full_name for op in resolve(name)]


def _dtypes(name: str) -> list[str]:
    from torchstone.core import dtypes

    return [dtypes.name_of(dtypes.parse(name))]


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self._lines, self._name = text.split("\n"), name

    def error(self, token: str, problem: object, entry: _Entry = None) -> UsageError:
        """The error at the first line that has `token`, counting from the start of that entry."""
        start = 0
        if entry:
            heading = re.compile(rf"\s*\[\[\s*{entry[0]}")
            starts = [n for n, line in enumerate(self._lines) if heading.match(line)]
            start = starts[entry[1]] if entry[1] < len(starts) else 0
        word = re.compile(rf"^(?!\s*#).*(?<![\w-]){re.escape(token)}(?![\w-])")
        line = next((n for n in range(start, len(self._lines)) if word.match(self._lines[n])), start)
        return UsageError(f"{self._name}:{line + 1}: {problem}")

    def _read(self, token: str, read: Callable[[str], Any], entry: _Entry = None) -> Any:
        try:
            return read(token)
        except UsageError as error:
            raise self.error(token, error, entry) from None

    def _require_known(self, kind: str, names: Any, known: Iterable[str], entry: _Entry = None) -> None:
        if not isinstance(names, dict | list | tuple):
            return
        for name in names:
            if isinstance(name, str) and name not in known:
                raise self.error(name, unknown(kind, name, map(str, known)), entry)

    def profile(self, table: dict[str, Any]) -> Profile:
        self._check_words(table)
        try:
            profile = msgspec.convert(table, Profile)
        except msgspec.ValidationError as error:
            path = str(error).partition(" - at ")[2]
            entry = re.search(rf"({'|'.join(_ARRAYS)})\[(\d+)\]", path)
            key = re.findall(r"\.(\w+)", path) or [""]
            problem = str(error).replace("$.", "")
            raise self.error(key[-1], problem, (entry[1], int(entry[2])) if entry else None) from None
        for facts in profile.environments.values():
            self._require_known("fact", facts, FACTS)
        for text in profile.imports:
            if not _IMPORT.fullmatch(text):
                raise self.error(text, f"{text!r} is neither `module` nor `module:function`")
        for key, hook in (("barrier", profile.barrier), ("seed", profile.seed)):
            if hook is not None and not (_IMPORT.fullmatch(hook) and ":" in hook):
                raise self.error(key, f"{key} names a function, as `module:function`, and {hook!r} does not")
        if profile.memory_limit is not None:
            self._read(str(profile.memory_limit), parse_size)
        if profile.newest_torch is not None and not release_of(profile.newest_torch):
            problem = f'{profile.newest_torch!r} is not a release of torch; write for instance "2.13.0"'
            raise self.error("newest_torch", problem)
        self._check_entries(profile)
        return profile

    def with_true_names(self, profile: Profile) -> Profile:
        return msgspec.structs.replace(
            self._renamed(profile, None),
            exclusions=tuple(self._renamed(x, ("exclusions", n)) for n, x in enumerate(profile.exclusions)),
            tolerances=tuple(self._renamed(x, ("tolerances", n)) for n, x in enumerate(profile.tolerances)),
        )

    def _renamed(self, table: _Naming, entry: _Entry) -> _Naming:
        changes = {
            key: tuple(sorted({true for name in names for true in self._read(name, read, entry)}))
            for key, read in (("dtypes", _dtypes), ("operators", _operators))
            if (names := getattr(table, key)) is not None
        }
        return msgspec.structs.replace(table, **changes)

    def _check_words(self, table: dict[str, Any]) -> None:
        if table.get("format", 1) != 1:
            raise self.error("format", f"this release reads profiles of format 1, not {table['format']!r}")
        self._require_known("key", table, Profile.__struct_fields__)
        self._require_known("key", table.get("numerics"), Numerics.__struct_fields__)
        self._require_known("key", table.get("upstream"), Upstream.__struct_fields__)
        self._require_known("capability", table.get("capabilities"), list(Capability))
        for array, kind in _ARRAYS.items():
            if not isinstance(entries := table.get(array), list):
                continue
            for number, entry in enumerate(entries):
                if isinstance(entry, dict):
                    self._require_known("key", entry, kind.__struct_encode_fields__, (array, number))
                    self._require_known("symptom", entry.get("symptoms"), WAIVABLE, (array, number))

    def _check_entries(self, profile: Profile) -> None:
        for array in _ARRAYS:
            owner = f"{'an' if array == 'exclusions' else 'a'} {array.removesuffix('s')}'s"
            for number, entry in enumerate(getattr(profile, array)):
                for key, value in msgspec.to_builtins(entry).items():
                    blank = not value.strip() if isinstance(value, str) else value in ((), [])
                    if blank and key != "link":
                        raise self.error(key, f"{owner} {key} cannot be empty", (array, number))
        for number, waiver in enumerate(profile.waivers):
            self._check_waiver(waiver, ("waivers", number), profile)
        for number, exclusion in enumerate(profile.exclusions):
            self._check_exclusion(exclusion, ("exclusions", number))
        for number, tolerance in enumerate(profile.tolerances):
            if not 1 < tolerance.factor <= MOST_FACTOR:
                problem = f"a factor is above 1 and at most {MOST_FACTOR}; a greater error takes a waiver"
                raise self.error("factor", problem, ("tolerances", number))

    def _check_waiver(self, waiver: Waiver, entry: _Entry, profile: Profile) -> None:
        self._require_known("environment", waiver.environments, [*profile.environments, "other"], entry)
        for text in waiver.ids:
            if any(pattern.subcase is None for pattern in self._read(text, ids.parse, entry)):
                raise self.error(text, f"a waiver names subcases: write {text}:SUBCASE", entry)

    def _check_exclusion(self, exclusion: Exclusion, entry: _Entry) -> None:
        if exclusion == Exclusion(exclusion.reason):
            problem = "an exclusion needs a suite, a class, tests, operators or dtypes"
            raise self.error("exclusions", problem, entry)
        if exclusion.test_class and (exclusion.suite or exclusion.operators):
            raise self.error("class", "an exclusion of a class takes tests and dtypes, and no more", entry)
