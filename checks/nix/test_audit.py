"""The checker behind `tests.<backend>.install`, on installations that are each broken in one way."""

import json
import shutil

import pytest

import elf
from audit import CUDA_SUPPORT, architecture_problems, support_problems
from commands import ROOT, run
from flakes import build_fails, overridden

#: Run by the runtime's Python, into which the checker loads each library. Only the fixture is inspected.
INSPECT = """
import json, sys
from pathlib import Path
import audit, elf
runtime, root, cuda = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "True"
closure = audit.Closure([runtime, root], cuda, root, frozenset(["libloaded.so"]))
problems = []
for path in audit.Closure([root]).files():
    problems += audit.file_problems(path, closure)
    if binary := elf.read(path):
        problems += audit.binary_problems(binary, closure)
print(json.dumps(problems))
"""
WHEEL = ["sm_75", "sm_80", "sm_90a", "sm_100f", "sm_120", "compute_120"]


class Installation:
    def __init__(self, directory, runtime, compile_c):
        self.root, self.outside = directory / "root", directory / "outside"
        self.runtime, self.compile = runtime, compile_c
        self.root.mkdir()

    def library(self, name="libuser.so", needs=None, path=None, tag="--force-rpath"):
        dependency = [self.compile(needs, "int dependency;")] if needs else []
        library = self.compile(self.root / name, "int user;", *dependency)
        if path is not None:
            run(self.runtime / "bin/patchelf", "--remove-rpath", library)
            run(self.runtime / "bin/patchelf", *filter(None, [tag]), "--set-rpath", path, library)
        return library

    def problems(self, cuda=False):
        command = [self.runtime / "bin/python", "-Bc", INSPECT, self.runtime, self.root, str(cuda)]
        return json.loads(run(*command, cwd=ROOT / "nix/runtime").stdout)


@pytest.fixture
def installation(tmp_path, runtime, compile_c):
    return Installation(tmp_path, runtime, compile_c)


def test_a_sound_installation_has_no_problem(installation):
    installation.library(needs=installation.root / "lib/libnear.so", path="$ORIGIN/lib")
    installation.library("libextension.so", needs=installation.outside / "libloaded.so")
    (installation.root / "link").symlink_to("libuser.so")
    (installation.root / "truncated.so").write_bytes(b"\x7fELF\x02\x01")
    assert installation.problems() == []


def test_a_missing_dependency(installation):
    installation.library(needs=installation.outside / "libfar.so")
    assert installation.problems() == ["needs libfar.so, which is not found"]


def test_a_dependency_from_outside(installation):
    installation.library(needs=(far := installation.outside / "libfar.so"), path=str(far.parent))
    assert installation.problems() == [
        f"searches '{far.parent}', outside the closure",
        f"needs libfar.so, which is taken from {far}",
    ]


def test_a_dependency_that_is_too_old(installation, tmp_path):
    def near(version):
        (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
        script = f"-Wl,--version-script={tmp_path}/versions"
        return installation.compile(installation.root / "libnear.so", "void f(void) {}", script)

    code = "void f(void); void g(void) { f(); }"
    installation.compile(installation.root / "libuser.so", code, near("NEW"), "-Wl,-rpath,$ORIGIN")
    near("OLD")
    (problem,) = installation.problems()
    assert "version `NEW' not found" in problem


@pytest.mark.parametrize("entry", ["/build/source/lib", "$ORIGIN/../..", "relative", ""])
def test_a_run_path_that_leads_out(installation, entry):
    installation.library(path=f"$ORIGIN:{entry}")
    assert installation.problems() == [f"searches {entry!r}, outside the closure"]


def test_a_runpath_is_found_and_assembly_cures_it(installation):
    path = "/build/lib:$ORIGIN/lib:$ORIGIN/../..:"
    library = installation.library(needs=installation.root / "lib/libnear.so", path=path, tag=None)
    assert "has a RUNPATH, which hides the runtime's libraries from it" in installation.problems()
    elf.confine(elf.read(library), installation.root)
    assert installation.problems() == []
    assert "Library rpath: [$ORIGIN/lib]" in run(installation.runtime / "bin/readelf", "-d", library).stdout


def test_a_program_with_the_hosts_loader(installation):
    installation.compile(installation.root / "program", "int main() {}", shared=False)
    assert installation.problems() == ["asks for the loader /lib64/ld-linux-x86-64.so.2, outside the closure"]


def test_a_link_that_leads_out(installation):
    (installation.root / "link").symlink_to("/build/output")
    assert installation.problems() == ["links to /build/output, outside the closure"]


def test_only_cuda_may_lack_the_driver_and_nothing_else(installation):
    installation.library(needs=installation.outside / "libcuda.so.1", path="/run/opengl-driver/lib")
    assert installation.problems(cuda=True) == []
    assert len(installation.problems()) == 2
    installation.library(needs=installation.outside / "libcuda.so")
    assert [problem.partition(",")[0] for problem in installation.problems(cuda=True)] == ["needs libcuda.so"]


@pytest.mark.parametrize("name", ["libcuda.so", "libnvidia-ml.so.1", "stubs/libcublas.so"])
def test_a_stub(installation, name):
    installation.library(name)
    assert installation.problems(cuda=True) == [
        "is a stub or a copy of the driver, which must come from the host"
    ]


def test_cuda_in_a_closure_for_the_cpu(installation):
    installation.library("libcudart.so.13")
    assert installation.problems(cuda=True) == []
    assert installation.problems() == ["is part of CUDA, and `cudaSupport` is false"]


def test_cudas_support_files_must_be_there_and_run(tmp_path):
    files = [tmp_path / name for name in CUDA_SUPPORT]
    for path in files:
        shutil.copy(shutil.which("true"), path)
    assert list(support_problems(files)) == []
    (tmp_path / "libdevice.10.bc").unlink()
    (tmp_path / "ptxas").chmod(0o644)
    missing, broken = support_problems(files)
    assert missing == "libdevice.10.bc is missing"
    assert "ptxas does not run" in broken


@pytest.mark.parametrize(
    ("built", "forward", "covered", "not_covered"),
    [
        (WHEEL, False, "7.5 8.0 8.9 9.0 9.0a 10.3 10.0f 12.1", "7.0 9.1 11.0 12.0a 13.0"),
        (WHEEL, True, "13.0", "7.0 11.0"),
        (["sm_86", "compute_80"], False, "8.6", "8.0 9.0"),
        (["sm_86", "compute_80"], True, "8.0 9.0", "7.5 9.0a"),
    ],
)
def test_architectures_cover_capabilities(built, forward, covered, not_covered):
    assert list(architecture_problems(built, covered.split(), forward)) == []
    for capability in not_covered.split():
        (problem,) = architecture_problems(built, [capability], forward)
        assert f"`cudaCapabilities` has {capability}, but" in problem


@pytest.mark.parametrize("built", [["sm_90"], ["sm_90a", "compute_90a"]])
def test_forward_compatibility_needs_ptx_for_any_gpu(built):
    (problem,) = architecture_problems(built, ["9.0"], True)
    assert "`cudaForwardCompat` needs PTX" in problem


@pytest.mark.release
def test_the_derivation_inspects_what_the_settings_add(installation):
    installation.library(needs=installation.outside / "libfar.so")
    settings = f'pythonPath = [ {installation.root} ]; cudaCapabilities = [ "8.6" ];'
    error = build_fails(*overridden(settings, of="tests.cpu.install"))
    assert "libuser.so needs libfar.so, which is not found" in error
    assert "`cudaCapabilities` has 8.6, but torch was built for no GPU" in error
