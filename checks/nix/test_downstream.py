"""What the flake gives other projects: `lib`, its settings, shards and PyTorch's own tests."""

import json
import tarfile
import zipfile
from pathlib import Path

import pytest

from commands import ROOT, run, write
from flakes import FLAKE, build, build_fails, built_by, evaluate, overridden, results

COSH = 'level = "smoke"; args = [ "--op=cosh" ];'

UPSTREAM_TEST = """
import torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, run_tests

class TestTiny(TestCase):
    def test_sum(self, device):
        self.assertEqual(torch.ones(3, device=device).sum().item(), 3)

instantiate_device_type_tests(TestTiny, globals())
if __name__ == "__main__":
    run_tests()
"""


def test_a_wheel_is_imported_and_its_library_keeps_to_the_runtime(runtime, compile_c, tmp_path):
    library = compile_c(tmp_path / "libplugin.so", "int answer() { return 42; }", runtime / "lib/libmenu.so")
    run(runtime / "bin/patchelf", "--set-rpath", "/build/lib", library)
    module = "import ctypes; raise ImportError(ctypes.CDLL(__path__[0] + '/libplugin.so').answer())"
    (tmp_path / "dist").mkdir()
    with zipfile.ZipFile(tmp_path / "dist/plugin-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("plugin/__init__.py", module)
        wheel.write(library, "plugin-1.data/platlib/plugin/libplugin.so")
    settings = f'{COSH} wheels = [ {tmp_path}/dist ]; modules = [ "plugin" ];'
    assert "cannot import 'plugin': ImportError: 42" in build_fails(*overridden(settings))


@pytest.mark.parametrize("members", [None, ["../stray.py"]])
def test_a_bad_wheel_is_named(tmp_path, members):
    (wheel := tmp_path / "bad.whl").write_text("not a zip")
    for name in members or ():
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(name, "")
    error = build_fails(*overridden(f"wheels = [ {wheel} ];", of="testers.cpu"))
    assert f"bad.whl {'has a member outside' if members else 'is neither a wheel'}" in error


@pytest.fixture
def own_tests(tmp_path):
    """The settings for a profile that names a device and a directory of tests."""
    files = {
        "conformance/profile.toml": 'format = 1\ndevice = "cpu"\ntest_directories = ["../tests"]\n',
        "tests/test_own.py": "def test_own():\n    assert 1 + 1 == 2\n",
        "tests-of-others/notes": "",
    }
    write(tmp_path, files)
    return f'name = "own"; profile = {tmp_path}/conformance/profile.toml; args = [ "--suite=extra" ];'


@pytest.mark.release
def test_a_profile_brings_its_device_and_test_directories(own_tests):
    out = build(*overridden(own_tests))
    assert [(case["suite"], case["outcome"]) for case in results(out)["cases"]] == [("extra", "passed")]


def test_only_a_profiles_own_files_decide_whether_it_runs_again(own_tests, tmp_path):
    identity = f"(tests.cpu.override {{ {own_tests} }}).outPath"
    before = evaluate(identity)
    write(tmp_path, {"tests-of-others/notes": "edited", "conformance/README": ""})
    assert evaluate(identity) == before
    write(tmp_path, {"tests/test_own.py": "edited"})
    assert evaluate(identity) != before


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ('args = "--op add";', "`args` must be a list"),
        ('features = "cuda";', "`features` must be a list"),
        ("shards = 0;", "`shards` must be a whole number"),
        ('shards = 2; args = [ "--shard=1/2" ];', "cannot be combined"),
        ('cudaCapabilities = [ "sm_80" ];', "`cudaCapabilities` must be"),
        ('python = "python3";', "`python` must be a derivation"),
        ("wheel = [ ];", "unexpected argument 'wheel'"),
    ],
)
def test_a_bad_setting_is_named(settings, error):
    assert error in build_fails(*overridden(settings))


@pytest.mark.release
@pytest.mark.parametrize(("modules", "status"), [("", 0), ('"cosh_is_42"', 1)])
def test_four_shards_merge_to_the_bytes_of_one_run(tmp_path, modules, status):
    write(tmp_path, {"profile.toml": 'format = 1\ndtypes = ["float32"]\n'})
    backend = f"modules = [ {modules} ]; pythonPath = [ {ROOT}/checks/nix/plugins ];"
    settings = f"{COSH} {backend} profile = {tmp_path}/profile.toml;"
    whole, sharded = (build(*overridden(f"{settings} shards = {n};", ".report")) for n in (1, 4))
    for name in ("results.json", "summary.txt", "build.json"):
        assert (sharded / name).read_bytes() == (whole / name).read_bytes()
    assert json.loads((sharded / "build.json").read_text())["exit_status"] == status

    shards = evaluate(f"map toString (tests.cpu.override {{ {settings} shards = 4; }}).report.shards")
    parts = [results(Path(shard)) for shard in shards]
    assert sum(len(part["cases"]) for part in parts) == len(results(whole)["cases"])
    assert "unverified" in {part["verdict"] for part in parts}, "one shard should claim none of its cases"


@pytest.mark.release
def test_a_shard_with_no_device_leaves_no_report():
    error = build_fails(*overridden('device = "cuda"; shards = 2;'))
    assert "did not complete (exit status 3)" in error


def test_a_feature_that_the_builder_lacks_stops_the_run():
    error = build_fails(*overridden(f'{COSH} features = [ "warp-drive" ];'))
    assert "with features {warp-drive} is required" in error


def test_only_upstream_needs_the_release_archive():
    def archives(attribute: str) -> list[str]:
        return [path for path in built_by(evaluate(f"{attribute}.drvPath")) if ".tar.gz" in path]

    assert archives("tests.cpu") == []
    (archive,) = archives("tests.cpu.upstream")
    assert archive.endswith("-pytorch-v2.13.0.tar.gz.drv")
    unpinned = f'python = {FLAKE}.testers.cpu.python // {{ torchVersion = "2.0.0"; }};'
    assert "(torch 2.0.0); set `upstreamTests`" in build_fails(*overridden(unpinned, of="tests.cpu.upstream"))


@pytest.fixture
def source(tmp_path):
    files = {
        "test/test_tiny.py": UPSTREAM_TEST,
        "version.txt": "2.13.0a0\n",
        "third_party/test/test_x.py": "1/0",
    }
    return write(tmp_path / "pytorch-v2.13.0", files)


def upstream(tests: Path) -> list[str]:
    return overridden(f"upstreamTests = {tests};", of="tests.cpu.upstream")


@pytest.mark.parametrize("form", ["archive", pytest.param("directory", marks=pytest.mark.release)])
def test_upstream_runs_pytorchs_tests(source, tmp_path, form):
    with tarfile.open(tmp_path / "source.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    found = results(build(*upstream(tmp_path / "source.tar.gz" if form == "archive" else source)))
    (case,) = found["cases"]
    assert "test_tiny.py" in case["id"]
    assert case["outcome"] == "passed"
    assert found["environment"]["upstream_version"] == "2.13.0a0"


def test_upstream_refuses_what_holds_no_tests(source):
    assert "neither a directory nor a sound tar archive" in build_fails(*upstream(source / "version.txt"))
    (source / "test/test_tiny.py").unlink()
    assert "has no test/test_*.py" in build_fails(*upstream(source))


def test_a_builders_directory_of_locks_reaches_the_run(tmp_path):
    probe = "import os; print('locks in', os.environ.get('TORCHSTONE_LOCK_DIR'), flush=True); os._exit(7)"
    write(tmp_path, {"probe/sitecustomize.py": probe, "locks/.keep": ""})
    test = ["--print-build-logs", *overridden(f"pythonPath = [ {tmp_path}/probe ];")]
    assert "locks in None" in build_fails(*test)
    mount = ["--extra-sandbox-paths", f"/run/torchstone-locks={tmp_path}/locks"]
    assert "locks in /run/torchstone-locks" in build_fails(*test, *mount)
