"""The way into the store that needs no nix/bootstrap, with a fixture of pinned tools in place of nixpkgs."""

import shutil
import ssl

import pytest

from commands import BOOTSTRAP, ROOT, SYSTEM, path_without, private_store, remove_store, run
from mirror import ALPHA, GAMMA

pytestmark = pytest.mark.release

FIXTURE = ROOT / "checks/nix/fixture"
PACKAGES = ".#testers.cpu.python.packages"

# Newer Nix shares the host's certificates with a fetch by itself.
CERTIFICATES = f"/etc/ssl/certs/ca-certificates.crt={ssl.get_default_verify_paths().cafile}"
EVALUATE = ["nix", "eval", "--raw", "-L", "--no-substitute", "--extra-sandbox-paths", CERTIFICATES]


@pytest.fixture(scope="module")
def nixpkgs(tmp_path_factory):
    flake = tmp_path_factory.mktemp("fixture") / "nixpkgs"
    shutil.copytree(FIXTURE, flake)
    shutil.copytree(ROOT / "nix/runtime", flake / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    return f"path:{flake}"


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """The environment for a new store that holds only the fixture's tools."""
    directory = tmp_path_factory.mktemp("empty")
    env = private_store(directory / "store") | {"TORCHSTONE_CACHE": str(directory / "cache")}
    # They arrive as on a host that has nothing to fetch them with but micromamba.
    bare = {"PATH": path_without(directory / "path", "python", "zstd")}
    stderr = run(BOOTSTRAP, "--runtime", FIXTURE / "tools", "true", env=env | bare).stderr
    assert "this host lacks zstd or a Python" in stderr
    yield env
    remove_store(directory)


def test_an_empty_store_gets_the_same_derivations_as_from_bootstrap(nixpkgs, empty):
    expected = run("nix", "eval", "--raw", PACKAGES).stdout
    run("nix-store", "--check-validity", expected)
    run("nix-store", "--check-validity", expected, env=empty, status=1)

    fetching = run(*EVALUATE, ".#tests.cpu.drvPath", "--override-input", "nixpkgs", nixpkgs, env=empty)
    assert "unpacking pytorch" in fetching.stderr
    assert fetching.stdout == run(*EVALUATE, ".#tests.cpu.drvPath").stdout
    run("nix-store", "--verify-path", expected, env=empty)


def test_mirror_settings_reach_the_derivation(nixpkgs, empty, machine, mirror):
    packages = f"""(import {ROOT}/nix/runtime {{
        directory = {machine.runtime};
        system = "{SYSTEM}";
        pkgs = (builtins.getFlake "{nixpkgs}").legacyPackages.{SYSTEM};
    }}).packages"""
    settings = {name: machine.env[name] for name in ("MAMBA_CHANNEL_ALIAS", "PIP_INDEX_URL", "no_proxy")}
    run(*EVALUATE, "--impure", "--expr", packages, env=empty | settings)
    assert {ALPHA, GAMMA} <= set(mirror.requests)
