"""How a CUDA tester finds the driver, on small libraries that stand in for NVIDIA's."""

import json
import os
import shutil
import sys
from pathlib import Path

import driver
import pytest

from commands import ROOT, run
from flakes import build, overridden

VERSIONED = "int cuDriverGetVersion(int *version) {{ *version = 13000; return {}; }}"
OWN = {"libcuda.so.1", "libcuda.so.580.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1"}


@pytest.fixture(scope="module")
def host(tmp_path_factory, compile_c):
    """`system` is a distribution's library directory, with the driver among everything else."""
    root = tmp_path_factory.mktemp("host")
    real = compile_c(root / "system/libcuda.so.1", VERSIONED.format(0))
    real.symlink_to(real.rename(real.with_name("libcuda.so.580.1")).name)
    for name in (
        "nvidia-ml.so.1",
        "nvidia-ptxjitcompiler.so.1",
        "nvidia-glcore.so.1",
        "cudart.so.13",
        "z.so.1",
    ):
        shutil.copy(real, root / f"system/lib{name}")

    # Stubs older than CUDA 11 do not say what they are.
    compile_c(root / "toolkit/stubs/libcuda.so", VERSIONED.format(0))
    compile_c(root / "copied-stub/libcuda.so.1", VERSIONED.format(34))
    for name in ("linked-stub", "32-bit", "dangling", "alternatives", "compat", "other-library"):
        (root / name).mkdir()
    (root / "linked-stub/libcuda.so.1").symlink_to(root / "toolkit/stubs/libcuda.so")
    (root / "32-bit/libcuda.so.1").write_bytes(b"\x7fELF\x01" + real.read_bytes()[5:])
    (root / "dangling/libcuda.so.1").symlink_to("nowhere")
    (root / "alternatives/libcuda.so.1").symlink_to(real)
    shutil.copy(real, root / "compat/libcuda.so.1")
    compile_c(root / "other-library/libcuda.so.1", "int other;")
    return root


@pytest.fixture
def expose(host, tmp_path, monkeypatch):
    """The environment of a run on a host whose loader knows these directories."""

    def expose(*cached: str, nixos: str = "absent", **caller: str) -> dict[str, str]:
        entries = "".join(f"{host}/{name}/libcuda.so.1\0" for name in cached)
        (tmp_path / "ld.so.cache").write_bytes(f"glibc-ld.so.cache1.1\0\x01\0{entries}".encode())
        monkeypatch.setattr(driver, "LOADER_CACHE", tmp_path / "ld.so.cache")
        monkeypatch.setattr(driver, "NIXOS", host / nixos)
        monkeypatch.setattr(driver, "USUAL", ())
        environment = {"HOME": str(tmp_path), **caller}
        driver.expose(environment, None)
        return environment

    return expose


def links(environment: dict[str, str]) -> dict[str, Path]:
    assert environment["TRITON_LIBCUDA_PATH"] == environment["LD_LIBRARY_PATH"]
    return {path.name: path.readlink() for path in Path(environment["LD_LIBRARY_PATH"]).iterdir()}


def test_nixos_has_a_directory_for_it(host, expose):
    assert expose("compat", nixos="system")["LD_LIBRARY_PATH"] == str(host / "system")


@pytest.mark.parametrize("directory", ["system", "alternatives"])
def test_elsewhere_only_the_drivers_own_libraries_are_linked(host, expose, directory):
    found = links(expose(directory))
    assert set(found) == OWN
    assert {target.parent for target in found.values()} == {host / "system"}


@pytest.mark.parametrize("wrong", ["linked-stub", "copied-stub", "32-bit", "dangling", "other-library"])
def test_what_is_no_driver_is_passed_over(host, expose, wrong):
    assert links(expose(wrong, "system", nixos=wrong))["libcuda.so.1"] == host / "system/libcuda.so.580.1"
    assert "LD_LIBRARY_PATH" not in expose(wrong, nixos=wrong)


def test_a_compatibility_package_takes_only_nvml_from_the_other_driver(host, expose):
    assert links(expose("compat", "system")) == {
        "libcuda.so.1": host / "compat/libcuda.so.1",
        "libnvidia-ml.so.1": host / "system/libnvidia-ml.so.1",
    }


def test_the_callers_toolkit_settings_are_dropped(host, expose):
    caller = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"), str(host / "system"))
    assert set(expose(**caller, CUDA_VISIBLE_DEVICES="1")) == {"HOME", "CUDA_VISIBLE_DEVICES"}


def test_runs_share_their_links_unless_those_were_changed_or_cannot_be_made(
    host, expose, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first = expose("system")
    assert expose("system") == first
    expected = links(first)
    (link := Path(first["LD_LIBRARY_PATH"], "libcuda.so.1")).unlink()
    link.symlink_to(host / "copied-stub/libcuda.so.1")
    assert links(expose("system")) == expected
    assert links(expose("system", HOME=os.devnull)) == expected


def test_a_named_directory_comes_first_and_must_hold_a_driver(host, expose, capsys):
    named = expose("system", nixos="system", TORCHSTONE_DRIVER_DIR=str(host / "compat"))
    assert links(named) == {"libcuda.so.1": host / "compat/libcuda.so.1"}
    with pytest.raises(SystemExit, match="2"):
        expose("system", TORCHSTONE_DRIVER_DIR=str(host / "copied-stub"))
    assert "TORCHSTONE_DRIVER_DIR names no directory with a real libcuda.so.1" in capsys.readouterr().err


def test_a_copy_for_the_sandbox_refers_to_nothing_outside(host, tmp_path):
    command = [sys.executable, "-B", ROOT / "nix/backend/driver.py", tmp_path / "copy"]
    named = {"TORCHSTONE_DRIVER_DIR": str(host / "alternatives")}
    run(*command, env=named)
    copied = list((tmp_path / "copy").iterdir())
    assert {path.name for path in copied} == OWN
    assert {path.resolve(strict=True).parent for path in copied} == {tmp_path / "copy"}
    assert "is not empty" in run(*command, env=named, status=1).stderr


def test_a_tester_loads_a_driver_that_was_linked_against_another_glibc(runtime, compile_c, tmp_path):
    """As on NixOS. Mixing two glibcs in one process fails, so none of these may be taken from the other."""
    parts = ["libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"]
    foreign = compile_c(
        tmp_path / "glibc/trap", "__attribute__((constructor)) void f() { __builtin_trap(); }"
    )
    for name in parts:
        shutil.copy(foreign, foreign.with_name(name))
    needs = [*(f"-l:{name}" for name in parts), f"-L{runtime}/lib"]
    library = compile_c(tmp_path / "driver/libcuda.so.1", VERSIONED.format(0), *needs)
    run(runtime / "bin/patchelf", "--set-rpath", foreign.parent, library)
    assert "RUNPATH" in run(runtime / "bin/readelf", "-d", library).stdout

    (tmp_path / "probe").mkdir()
    (tmp_path / "probe/sitecustomize.py").write_text(
        "import ctypes, json, os\n"
        "ctypes.CDLL('libcuda.so.1')\n"
        "print(json.dumps([open('/proc/self/maps').read(), dict(os.environ)]), flush=True)\n"
        "os._exit(0)\n"
    )
    settings = f'device = "cuda"; pythonPath = [ {tmp_path}/probe ];'
    tester = build(*overridden(settings, of="testers.cpu")) / "bin/torchstone-cpu"
    caller = {"TORCHSTONE_DRIVER_DIR": str(library.parent), "XDG_CACHE_HOME": str(tmp_path), "CUDA_HOME": "/"}
    maps, environment = json.loads(run(tester, env=caller).stdout)
    assert str(library) in maps
    assert str(foreign.parent) not in maps
    assert "CUDA_HOME" not in environment
    assert environment["PATH"] == f"{runtime}/bin"
