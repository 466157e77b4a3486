"""A machine of its own for each test, and the tiny runtime that nix/relock makes from the mock mirror."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from commands import BOOTSTRAP, NO_BUILD_USERS, ROOT, SYSTEM, remove_store, run
from flakes import build, copy_tracked_files
from mirror import RECIPE, Mirror

#: Debian's suites, and the oldest Nix that each may have.
NEWER_NIX = {"trixie": (2, 26), "testing": (2, 34)}


class Machine:
    """An empty home, cache and Nix store, whose clients know only the mirror."""

    def __init__(self, directory: Path, mirror: Mirror) -> None:
        self.directory = directory
        self.runtime = directory / "tiny"
        self.lock = self.runtime / f"{SYSTEM}.json"
        self.cache = directory / "cache"
        self.store = directory / "store"
        self.ran = directory / "ran"
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(directory),
            "XDG_CACHE_HOME": str(directory / ".cache"),
            "TORCHSTONE_CACHE": str(self.cache),
            "NIX_REMOTE": str(self.store),
            "NIX_CONFIG": NO_BUILD_USERS,
            "MAMBA_CHANNEL_ALIAS": mirror.url,
            "MAMBA_EXE": "",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{mirror.url}/simple",
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
            "no_proxy": "127.0.0.1",
        }

    def command(self) -> list[str | Path]:
        return [BOOTSTRAP, "--runtime", self.runtime, "touch", self.ran]

    def succeeds(self, *prefix: str) -> str:
        stderr = run(*prefix, *self.command(), env=self.env).stderr
        self.ran.unlink()
        (root,) = (self.cache / "roots").iterdir()
        tree = self.store / root.readlink().relative_to("/")
        for file in ("alpha/share/alpha", "beta/share/beta", "gamma/gamma.py"):
            assert (tree / file).read_text() == Path(file).stem
        return stderr

    def fails(self, *prefix: str) -> str:
        stderr = run(*prefix, *self.command(), env=self.env, status=1).stderr
        assert not self.ran.exists()
        assert "Traceback" not in stderr
        return stderr

    def edit_lock(self, old: str, new: str) -> None:
        self.lock.write_text(self.lock.read_text().replace(old, new))


@pytest.fixture(scope="session")
def server():
    with Mirror() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def tiny_runtime(server, tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("relock"), server)
    machine.runtime.mkdir()
    (machine.runtime / "runtime.toml").write_text(RECIPE)
    run(ROOT / "nix/relock", machine.runtime, env=machine.env)
    return machine.runtime


@pytest.fixture
def mirror(server, tiny_runtime):
    server.requests.clear()
    server.faults.clear()
    server.stalled.clear()
    return server


@pytest.fixture
def machine(mirror, tiny_runtime, tmp_path):
    machine = Machine(tmp_path, mirror)
    shutil.copytree(tiny_runtime, machine.runtime)
    yield machine
    remove_store(machine.store)


@pytest.fixture
def copy(tmp_path):
    """The tracked files, as a flake that a test may edit."""
    return copy_tracked_files(tmp_path)


@pytest.fixture(
    scope="session",
    params=["installed", *(pytest.param(suite, marks=pytest.mark.release) for suite in NEWER_NIX)],
)
def nix_path(request, tmp_path_factory):
    """A PATH with each Nix in turn. A newer one must be given a private store."""
    if request.param == "installed":
        return os.environ["PATH"]
    directory = tmp_path_factory.mktemp(f"nix-{request.param}")
    run(ROOT / "checks/nix/newer-nix", directory, request.param)
    version = run(directory / "bin/nix", "--version").stdout.split()[-1]
    assert tuple(map(int, version.split(".")[:2])) >= NEWER_NIX[request.param]
    return f"{directory}/bin:{os.environ['PATH']}"


@pytest.fixture(scope="session")
def runtime():
    return build(".#testers.cpu.python")


@pytest.fixture(scope="session")
def compile_c(runtime):
    """Builds a shared library, or with `shared=False` a program, with the runtime's compiler."""

    def compile_c(path: Path, code: str, *flags: str | Path, shared: bool = True) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        (source := path.parent / "source.c").write_text(code)
        kind = ["-shared", "-fPIC", f"-Wl,-soname,{path.name}"] if shared else []
        run(runtime / "bin/gcc", *kind, source, "-o", path, "-Wl,--no-as-needed", *flags)
        source.unlink()
        return path

    return compile_c
