"""Reads a profile. Every error names the file, the line and, for a wrong name, the nearest right one.

Only the names of operators and dtypes need torch, so it is imported when one of those is read.
"""

import codecs
import re
import tomllib
from collections.abc import Callable, Collection
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from torchstone.core.discovery import PACKAGE
from torchstone.core.errors import NoMatchError, UsageError, unknown
from torchstone.core.extent import Extent
from torchstone.core.numerics import Numerics
from torchstone.core.vocabulary import FACTS, Capability, Symptom
from torchstone.profile.ceilings import MOST_BYTES, MOST_ENTRIES, PatternBudget, overlong_token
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

#: The negative controls need this much, and a run without them would blame the device.
LEAST_MEMORY = 8192
SHIPPED = Path(__file__).with_name("shipped")
WAIVABLE = [s for s in Symptom if s not in (Symptom.TAMPERING, Symptom.STALE_WAIVER, Symptom.SUITE_ERROR)]

_ARRAYS: dict[str, Any] = {"waivers": Waiver, "exclusions": Exclusion, "tolerances": Tolerance}
_INLINE = r"^(?:\s*+\w++\s*+=\s*+\[)?\s*+\{"
_IMPORT = re.compile(r"\w+(\.\w+)*(:\w+(\.\w+)*)?")
#: Of a word from the profile, so much is searched for; and so much of a problem is shown.
_MOST_SOUGHT, _MOST_SHOWN = 200, 1000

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


def is_borrowed(choice: str | None, imports: Collection[str]) -> bool:
    """Whether a shipped profile, which describes stock PyTorch, serves for a backend that loads into it."""
    is_shipped = choice is None or Path(choice).resolve().is_relative_to(PACKAGE.resolve())
    return is_shipped and bool(imports or metadata.entry_points(group="torch.backends"))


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
            return file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the profile {path}: {error.strerror}") from None


def _text(content: bytes, name: str) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return re.sub(r"\r\n?", "\n", content.decode("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}:{line}: the file is not UTF-8; save it in that encoding") from None


def parse(content: bytes, name: str, *, names: bool = True) -> Profile:
    profile = _parse(content, name)
    return _Reader(_text(content, name), name).with_true_names(profile) if names else profile


@lru_cache(maxsize=1)
def _parse(content: bytes, name: str) -> Profile:
    """A command reads its profile before it imports torch, and again afterwards."""
    if len(content) > MOST_BYTES:
        raise UsageError(f"{name}: a profile can have at most {MOST_BYTES // 2**20} MiB")
    text = _text(content, name)
    if overlong := overlong_token(text):
        raise UsageError("{}:{}: {}".format(name, *overlong))
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise UsageError(f"{name}{f':{line[1]}' if line else ''}: not valid TOML: {_cut(error)}") from None
    return _Reader(text, name).profile(table)


def _as_key(key: str) -> str:
    """A pattern for the key where it is assigned to, or starts a table."""
    return rf"""(?:^|[\[{{,.])[ \t]*+["']?{key}["']?[ \t]*+[=.\]]"""


def _cut(problem: object) -> str:
    text, half = str(problem), _MOST_SHOWN // 2
    return text if len(text) <= _MOST_SHOWN else f"{text[:half]}…{text[-half:]}"


@cache
def _operators(name: str) -> list[str]:
    from torchstone.operators.names import resolve

    return [op.full_name for op in resolve(name)]


def _public(name: str) -> list[str]:
    """A promise about an operator is none about its backward kernels."""
    return [x for x in _operators(name) if not x.startswith("aten.")] or _operators(name)


def _dtypes(name: str) -> list[str]:
    from torchstone.core import dtypes

    return [dtypes.name_of(dtypes.parse(name))]


def _require_memory(limit: int | str) -> None:
    if (size := parse_size(limit)) < LEAST_MEMORY:
        problem = f"a memory_limit is at least {LEAST_MEMORY:,} bytes, and {limit!r} is {size:,}"
        raise UsageError(f'{problem}; write for instance "2 GiB"')


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self._lines, self._name = text.split("\n"), name
        self._patterns = PatternBudget()

    def _find(self, pattern: str, start: int) -> int:
        """The first line from `start` on that has the pattern and is no comment; or else `start`."""
        search, lines = re.compile(pattern).search, self._lines
        found = (n for n in range(start, len(lines)) if search(lines[n]) and lines[n].lstrip()[:1] != "#")
        return next(found, start)

    def error(self, token: str, problem: object, entry: _Entry = None, key: str = "") -> UsageError:
        """The error at the first line that has `token`, counting from that entry and then from that key."""
        line = 0
        if entry:
            heading = re.compile(rf"\s*\[\[\s*{entry[0]}\s*\]")
            starts = [n for n, text in enumerate(self._lines) if heading.match(text)]
            if not starts:  # an inline array, which mostly has a table on each line
                line = self._find(_as_key(entry[0]), 0)
                starts = [n for n, text in enumerate(self._lines) if n >= line and re.search(_INLINE, text)]
            line = starts[entry[1]] if entry[1] < len(starts) else line
        if key:
            line = self._find(_as_key(key), line)
        if token.strip():
            end = r"(?![\w-])" if len(token) <= _MOST_SOUGHT else ""
            line = self._find(rf"(?<![\w-]){re.escape(token[:_MOST_SOUGHT])}{end}", line)
        return UsageError(f"{self._name}:{line + 1}: {_cut(problem)}")

    def _read(self, value: Any, read: Callable[[Any], Any], entry: _Entry, key: str) -> Any:
        try:
            return read(value)
        except UsageError as error:
            raise self.error(value if isinstance(value, str) else "", error, entry, key) from None

    def _require_known(
        self, kind: str, names: Any, known: Collection[str], entry: _Entry = None, key: str = ""
    ) -> None:
        if not isinstance(names, dict | list | tuple):
            return
        for name in names:
            if isinstance(name, str) and name not in known:
                raise self.error(name, unknown(kind, name[:_MOST_SOUGHT], map(str, known)), entry, key)

    def profile(self, table: dict[str, Any]) -> Profile:
        self._check_words(table)
        try:
            profile = msgspec.convert(table, Profile)
        except msgspec.ValidationError as error:
            path = str(error).partition(" - at ")[2]
            entry = re.search(rf"({'|'.join(_ARRAYS)})\[(\d+)\]", path)
            key = re.findall(r"\.(\w+)", path) or [""]
            problem = str(error).replace("$.", "")
            raise self.error("", problem, (entry[1], int(entry[2])) if entry else None, key[-1]) from None
        for facts in profile.environments.values():
            self._require_known("fact", facts, FACTS, key="environments")
        for text in profile.imports:
            if not _IMPORT.fullmatch(text):
                raise self.error(text, f"{text!r} is neither `module` nor `module:function`", key="imports")
        for name in ("barrier", "seed", "export_compiler"):
            hook = getattr(profile, name)
            if hook is not None and not (_IMPORT.fullmatch(hook) and ":" in hook):
                problem = f"{name} names a function, as `module:function`, and {hook!r} does not"
                raise self.error("", problem, key=name)
        if profile.compiler and profile.export_compiler:
            raise self.error("", "name either a compiler or an export_compiler", key="export_compiler")
        if profile.compiler_only and not profile.is_hosted_compiler(profile.device or ""):
            problem = 'compiler_only needs device = "cpu", and a compiler or an export_compiler'
            raise self.error("", problem, key="compiler_only")
        if profile.dtypes == ():
            raise self.error("", "dtypes cannot be empty: nothing could be put on the device", key="dtypes")
        if profile.memory_limit is not None:
            self._read(profile.memory_limit, _require_memory, None, "memory_limit")
        if profile.newest_torch is not None and not release_of(profile.newest_torch):
            problem = f'{profile.newest_torch!r} is not a release of torch; write for instance "2.13.0"'
            raise self.error("", problem, key="newest_torch")
        self._check_entries(profile)
        return profile

    def with_true_names(self, profile: Profile) -> Profile:
        return msgspec.structs.replace(
            self._renamed(profile, None),
            batch_invariant=self._true_names(profile.batch_invariant, _public, None, "batch_invariant"),
            exclusions=tuple(self._renamed(x, ("exclusions", n)) for n, x in enumerate(profile.exclusions)),
            tolerances=tuple(self._renamed(x, ("tolerances", n)) for n, x in enumerate(profile.tolerances)),
        )

    def _true_names(
        self, names: Collection[str], read: Callable[[str], list[str]], entry: _Entry, key: str
    ) -> tuple[str, ...]:
        return tuple(sorted({x for name in dict.fromkeys(names) for x in self._read(name, read, entry, key)}))

    def _renamed(self, table: _Naming, entry: _Entry) -> _Naming:
        changes = {
            key: self._true_names(names, read, entry, key)
            for key, read in (("dtypes", _dtypes), ("operators", _operators))
            if (names := getattr(table, key)) is not None
        }
        return msgspec.structs.replace(table, **changes)

    def _check_words(self, table: dict[str, Any]) -> None:
        if table.get("format", 1) != 1:
            raise self.error(
                "", f"this release reads profiles of format 1, not {table['format']!r}", key="format"
            )
        self._require_known("key", table, Profile.__struct_fields__)
        self._require_known("key", table.get("numerics"), Numerics.__struct_fields__, key="numerics")
        self._require_known("key", table.get("upstream"), Upstream.__struct_fields__, key="upstream")
        self._require_known("capability", table.get("capabilities"), list(Capability), key="capabilities")
        for array, kind in _ARRAYS.items():
            if not isinstance(entries := table.get(array), list):
                continue
            if array != "waivers" and len(entries) > MOST_ENTRIES:
                problem = f"a profile can have at most {MOST_ENTRIES:,} {array}"
                raise self.error("", problem, (array, MOST_ENTRIES))
            for number, entry in enumerate(entries):
                if isinstance(entry, dict):
                    self._require_known("key", entry, kind.__struct_encode_fields__, (array, number))
                    self._require_known(
                        "symptom", entry.get("symptoms"), WAIVABLE, (array, number), "symptoms"
                    )
                    if isinstance(extents := entry.get("extents"), dict):
                        self._check_extents(extents, (array, number))

    def _check_extents(self, extents: dict[str, Any], entry: _Entry) -> None:
        """msgspec does not tell under which key of a table it found a fault."""
        for text, extent in extents.items():
            for name in extent if isinstance(extent, dict) else ():
                if name not in Extent.__struct_fields__:
                    raise self.error(text, unknown("key", name, Extent.__struct_fields__), entry, "extents")
            try:
                msgspec.convert(extent, Extent)
            except msgspec.ValidationError as error:
                raise self.error(text, str(error).replace("$.", ""), entry, "extents") from None

    def _check_entries(self, profile: Profile) -> None:
        for array in _ARRAYS:
            owner = f"{'an' if array == 'exclusions' else 'a'} {array.removesuffix('s')}'s"
            for number, entry in enumerate(getattr(profile, array)):
                for key, value in msgspec.to_builtins(entry).items():
                    blank = not value.strip() if isinstance(value, str) else value in ((), [], {})
                    if blank and key != "link":
                        raise self.error("", f"{owner} {key} cannot be empty", (array, number), key)
        environments = {*profile.environments, "other"}
        for number, waiver in enumerate(profile.waivers):
            self._check_waiver(waiver, ("waivers", number), environments)
        for number, exclusion in enumerate(profile.exclusions):
            self._check_exclusion(exclusion, ("exclusions", number))
        for number, tolerance in enumerate(profile.tolerances):
            if not 1 < tolerance.factor <= MOST_FACTOR:
                problem = f"a factor is above 1 and at most {MOST_FACTOR}; a greater error takes a waiver"
                raise self.error("", problem, ("tolerances", number), "factor")

    def _check_waiver(self, waiver: Waiver, entry: _Entry, environments: Collection[str]) -> None:
        self._require_known("environment", waiver.environments, environments, entry, "environments")
        for text in waiver.ids:
            if any(
                pattern.subcase is None for pattern in self._read(text, self._patterns.parse, entry, "ids")
            ):
                raise self.error(text, f"a waiver names subcases: write {text}:SUBCASE", entry, "ids")
        for text in waiver.extents or ():
            self._read(text, self._patterns.parse, entry, "extents")
        low, high = waiver.magnitudes or (0, 0)
        if not (low <= high and high >= 0):  # nor is either NaN
            problem = (
                f"no magnitude is in [{low:g}, {high:g}]: write the least absolute value, then the greatest"
            )
            raise self.error("", problem, entry, "magnitudes")
        if not (waiver.max_excess or 0) >= 0:
            problem = f"max_excess is a multiple of the bound, and cannot be {waiver.max_excess}"
            raise self.error("", problem, entry, "max_excess")

    def _check_exclusion(self, exclusion: Exclusion, entry: _Entry) -> None:
        if exclusion == Exclusion(exclusion.reason):
            problem = "an exclusion needs a suite, a class, tests, operators or dtypes"
            raise self.error("exclusions", problem, entry)
        if exclusion.test_class and (exclusion.suite or exclusion.operators):
            raise self.error("class", "an exclusion of a class takes tests and dtypes, and no more", entry)
