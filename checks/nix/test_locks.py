"""What the shipped locks promise, and that unpacking them is a pure function of the archives."""

import io
import json
import os
import re
import sys
import tarfile
import tomllib

import pytest

from commands import ROOT, SYSTEM, run
from lockfile import Failure, Lock
from mirror import tar, zipped
from unpack import unpack

RUNTIMES = sorted((ROOT / "nix/runtimes").iterdir())
LOCKS = sorted(ROOT.glob("nix/runtimes/*/*.json"))


@pytest.mark.parametrize("directory", RUNTIMES, ids=lambda path: path.name)
def test_every_system_of_the_recipe_has_a_lock(directory):
    recipe = tomllib.loads((directory / "runtime.toml").read_text())
    assert sorted(recipe["systems"]) == [Lock.read(path).system for path in sorted(directory.glob("*.json"))]


def test_vulkan_has_the_torch_of_cpu_and_no_other():
    cpu, vulkan = (
        {package.name: package for package in Lock.read(ROOT / f"nix/runtimes/{name}/{SYSTEM}.json").packages}
        for name in ("cpu", "vulkan")
    )
    assert [n for n in ("pytorch", "libtorch", "libopenblas", "numpy", "scipy") if cpu[n] != vulkan[n]] == []
    assert {name for name, package in vulkan.items() if package.is_wheel} == {"expecttest", "torchvulkan"}


@pytest.mark.parametrize("path", LOCKS, ids=lambda path: f"{path.parent.name}-{path.stem}")
class TestLock:
    def test_holds_no_address(self, path):
        assert "://" not in path.read_text()

    def test_has_every_dependency_of_the_wheel(self, path):
        requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        needed = {re.match(r"[\w-]+", requirement)[0].lower() for requirement in requirements}
        assert needed - {package.name for package in Lock.read(path).packages} == set()


@pytest.mark.parametrize("text", ["", "[]", '{"system": "x86_64-linux", "tree": "", "packages": [{}]}'])
def test_a_malformed_lock_is_named(tmp_path, text):
    (tmp_path / "lock.json").write_text(text)
    with pytest.raises(Failure, match=r"lock\.json is not a runtime lock"):
        Lock.read(tmp_path / "lock.json")


def test_links_and_the_executable_bit_survive_any_umask(tmp_path):
    with tarfile.open(tmp_path / "a.tar.bz2", "w:bz2") as archive:
        for name, kind, mode in [
            ("program", tarfile.REGTYPE, 0o700),
            ("data", tarfile.REGTYPE, 0o666),
            ("hard", tarfile.LNKTYPE, 0o700),
            ("soft", tarfile.SYMTYPE, 0o777),
        ]:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.linkname = kind, mode, "program"
            archive.addfile(member, io.BytesIO())
    umask = os.umask(0o077)
    try:
        unpack(tmp_path / "a.tar.bz2", tmp_path / "a")
    finally:
        os.umask(umask)
    modes = {path.name: path.lstat().st_mode & 0o777 for path in (tmp_path / "a").iterdir()}
    assert modes == {"program": 0o755, "data": 0o644, "hard": 0o755, "soft": 0o777}
    assert os.readlink(tmp_path / "a/soft") == "program"


@pytest.mark.parametrize(
    ("file", "content"),
    [("a.tar.bz2", tar({"../stray": b""}, "w:bz2")), ("a.whl", zipped({"../stray": b""}))],
    ids=["conda", "wheel"],
)
def test_a_member_outside_the_package_is_refused(tmp_path, file, content):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(Failure, match="outside its own directory"):
        unpack(tmp_path / file, tmp_path / "a")
    assert not (tmp_path / "stray").exists()


def test_pins_are_defaults_and_need_the_processor_they_were_chosen_for(tmp_path):
    def start(cpu_flags: list[str], status: int):
        pins = {"cpu_flags": cpu_flags, "environment": {"PINNED": "pin", "CHOSEN": "pin"}}
        (tmp_path / "pins.json").write_text(json.dumps(pins))
        script = f"import os, pins; pins.apply('{tmp_path}/pins.json'); os.system('echo $PINNED $CHOSEN')"
        env = {"CHOSEN": "mine"}
        return run(sys.executable, "-Bc", script, cwd=ROOT / "nix/runtime", env=env, status=status)

    assert start(["fpu"], 0).stdout == "pin mine\n"
    assert "needs a processor with warp-drive" in start(["fpu", "warp-drive"], 3).stderr
