"""What the flake gives other projects: `lib`, the template, the overlay, shards and PyTorch's own tests."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from commands import ROOT, run
from flakes import FLAKE, SOURCE, build, build_fails, built_by, evaluate, overridden, results

HERE = ["--override-input", "torchstone", SOURCE, "--no-write-lock-file"]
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

# Has what the overlay uses of nixpkgs, with the pinned runtime for every Python environment.
NIXPKGS = """
{ system, config, overlays }:
let
  runtime = (builtins.getFlake "SOURCE").lib.runtimes.${system}.cpu;
  torch = { cudaSupport = config.cudaSupport or false; cudaCapabilities = [ "8.9" ]; src = ./.; };
  names = [ "expecttest" "filelock" "mpmath" "msgspec" "numpy" "nvidia-ml-py" "pytest" "rich" "scipy" ];
  pkgs = builtins.listToAttrs (map (name: { inherit name; value = name; }) names) // { inherit torch; };
  final = builtins.foldl' (prev: overlay: prev // overlay final prev) {
    stdenv.cc = runtime;
    python3 = { inherit pkgs; withPackages = select: builtins.deepSeq (select pkgs) runtime; };
  } overlays;
in final
"""


def write(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_template_builds_as_it_is(tmp_path):
    run("nix", "flake", "init", "--template", SOURCE, cwd=tmp_path)
    out = build(f"path:{tmp_path}#tests.mybackend", *HERE)
    assert results(out)["contract"]["imports"] == ["mybackend"]
    assert ("square", "passed") in {(case["op"], case["outcome"]) for case in results(out)["cases"]}
    build(f"path:{tmp_path}#tests.mybackend.metadata", *HERE)


def test_the_example_evaluates_through_the_overlay(tmp_path):
    files = {"flake.nix": "{ outputs = _: { }; }", "default.nix": NIXPKGS.replace("SOURCE", SOURCE)}
    nixpkgs = write(tmp_path / "nixpkgs", files)
    flake = shutil.copytree(ROOT / "examples/nixpkgs", tmp_path / "example")
    inputs = [*HERE, "--override-input", "nixpkgs", f"path:{nixpkgs}", "--impure"]
    build(f"path:{flake}#tests.cpu.metadata", *inputs)
    build(f"path:{flake}#tests.cuda.metadata", *inputs)
    features = run("nix", "eval", "--json", f"path:{flake}#tests.cuda.requiredSystemFeatures", *inputs)
    assert json.loads(features.stdout) == ["cuda"]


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


def test_a_profile_brings_its_device_and_test_directories_and_nothing_else(tmp_path):
    files = {
        "conformance/profile.toml": 'format = 1\ndevice = "cpu"\ntest_directories = ["../tests"]\n',
        "tests/test_own.py": "def test_own():\n    assert 1 + 1 == 2\n",
        "tests-of-others/notes": "",
    }
    write(tmp_path, files)
    settings = f'name = "own"; profile = {tmp_path}/conformance/profile.toml; args = [ "--suite=extra" ];'
    out = build(*overridden(settings))
    assert [(case["suite"], case["outcome"]) for case in results(out)["cases"]] == [("extra", "passed")]

    before = evaluate(f"(tests.cpu.override {{ {settings} }}).outPath")
    write(tmp_path, {"tests-of-others/notes": "edited", "conformance/README": ""})
    assert evaluate(f"(tests.cpu.override {{ {settings} }}).outPath") == before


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


@pytest.mark.parametrize(
    ("modules", "status"), [("", 0), pytest.param('"cosh_is_42"', 1, marks=pytest.mark.release)]
)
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
