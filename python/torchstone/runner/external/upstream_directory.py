"""A directory of PyTorch's tests. All that would make a run of it quietly do less is refused here."""

import hashlib
import importlib
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from torchstone.core.errors import NoMatchError, UnverifiedError, UsageError, unknown
from torchstone.core.vocabulary import Hardware
from torchstone.profile.model import Profile


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


class TestDirectory:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise UsageError(f"--tests {path} is not a directory; PyTorch's source has one named `test`")
        is_source = (path / "test").is_dir() and (path / "version.txt").is_file()
        self.path = (path / "test" if is_source else path).resolve()
        stated = self.path.with_name("version.txt")
        self.version = _text(stated).strip()[:40] if stated.is_file() else "unknown"

    def require_version(self, torch_version: str) -> None:
        if self.version != "unknown" and _release(self.version) != _release(torch_version):
            raise UsageError(
                f"{self.path} holds the tests of PyTorch {self.version}, and this is torch {torch_version}. "
                "Get the source of this release, or pass --other-version to run them all the same."
            )

    def files(self, names: Sequence[str], hardware: Sequence[Hardware]) -> list[Path]:
        """Those that are named; by default, every one that may have tests for this hardware."""
        known = {
            path.relative_to(self.path).as_posix(): path for path in sorted(self.path.rglob("test_*.py"))
        }
        if names:
            spelled = dict.fromkeys(Path(name.removesuffix(".py") + ".py").as_posix() for name in names)
            if missing := [name for name in spelled if name not in known]:
                raise unknown("test file", missing[0], known)
            return [known[name] for name in spelled]
        signs = re.compile("instantiate_device_type_tests|hw_classification")
        found = [x for x in known.values() if Hardware.GENERIC in hardware or signs.search(_text(x))]
        if not found:
            raise UnverifiedError(f"no test_*.py in {self.path} has tests for a device")
        return found

    def digest(self, files: Sequence[Path]) -> str:
        parts = (bytes(path.relative_to(self.path)) + b"\0" + path.read_bytes() for path in files)
        return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()

    @cached_property
    def _classes(self) -> dict[str, set[str]]:
        """For each class, the tests in the files that define it; it may inherit some of its own."""
        found: dict[str, set[str]] = {}
        for text in map(_text, self.path.rglob("*.py")):
            tests = re.findall(r"^\s+def (test\w*)", text, re.MULTILINE)
            for name in re.findall(r"^\s*class (\w+)", text, re.MULTILINE):
                found.setdefault(name, set()).update(tests)
        return found

    def require_names(self, profile: Profile) -> None:
        """PyTorch passes over a name that it does not know."""
        named = [(x.test_class, x.tests, ("exclusions", n)) for n, x in enumerate(profile.exclusions)]
        for name, tests, entry in (
            *named,
            *((x, None, None) for x in profile.upstream.bypass_device_restrictions),
        ):
            if not name:
                continue
            if name not in self._classes:
                raise NoMatchError(str(unknown("test class", name, self._classes)), name, entry)
            for test in tests or ():
                if test not in (known := self._classes[name]):
                    raise NoMatchError(str(unknown(f"test of {name}", test, known)), test, entry)


def require_support(profile: Profile, hardware: Sequence[Hardware], torch_version: str) -> None:
    """Refuses what this torch lacks and nothing can stand in for."""
    helpers = Path(str(importlib.import_module("torch").__file__)).parent / "testing" / "_internal"
    option = "bypass_device_restrictions"
    if profile.upstream.bypass_device_restrictions and option not in _text(helpers / "common_device_type.py"):
        raise NoMatchError(f"torch {torch_version} has no {option}; it came in 2.12", option)
    specific = sorted(set(hardware) - {Hardware.ACCELERATOR, Hardware.GENERIC})
    if specific and "HardwareClassification" not in _text(helpers / "common_utils.py"):
        raise UsageError(f"torch {torch_version} classifies no test as {specific[0]}; that came in 2.14")
