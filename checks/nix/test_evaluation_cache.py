"""A derivation must not depend on what is in the store: Nix caches it under the flake's revision."""

import shutil
import sys

from commands import FLAKES, NO_BUILD_USERS, NO_CACHES, ROOT, SYSTEM, commit_all, run, write
from mirror import GAMMA

# The tiny runtime has no Python to assemble, so this builds from the input that assembly would get.
# The host's tools stand in for nixpkgs'.
FLAKE = """{
  outputs = _: let
    runtime = import ./runtime {
      directory = ./tiny;
      system = "@system@";
      pkgs = {
        python3.withPackages = _: "@python@";
        cacert = "/absent";
        micromamba = null;
        zstd = null;
        lib.makeBinPath = _: "@path@";
        lib.fetchers.proxyImpureEnvVars = [ "no_proxy" ];
      };
    };
    copyOf = name: derivation {
      inherit name;
      inherit (runtime) system PACKAGES;
      builder = "/bin/sh";
      args = [ "-c" "/bin/cp $PACKAGES/$name/share/$name $out" ];
    };
  in {
    packages.@system@ = { alpha = copyOf "alpha"; beta = copyOf "beta"; };
  };
}"""


def test_a_build_survives_a_failed_fetch_and_garbage_collection(nix_path, machine, mirror):
    text = FLAKE.replace("@system@", SYSTEM).replace("@python@", sys.prefix)
    flake = write(machine.directory / "flake", {"flake.nix": text.replace("@path@", machine.env["PATH"])})
    shutil.copytree(ROOT / "nix/runtime", flake / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(machine.runtime, flake / "tiny")
    commit_all(flake)
    env = machine.env | {
        "PATH": nix_path,
        "NIX_REMOTE": "local",
        "NIX_STORE_DIR": str(machine.store / "store"),
        "NIX_STATE_DIR": str(machine.store / "state"),
        "NIX_LOG_DIR": str(machine.store / "log"),
        "NIX_CONFIG": f"{FLAKES}\n{NO_BUILD_USERS}\n{NO_CACHES}\nsandbox = false",
    }
    result = machine.directory / "result"

    def build(name: str, status: int = 0) -> str:
        stderr = run("nix", "build", "--out-link", result, f"{flake}#{name}", env=env, status=status).stderr
        assert status or result.read_text() == name
        return stderr

    mirror.faults[GAMMA] = ["absent"] * 9
    assert "gamma: not downloaded" in build("alpha", status=1)
    mirror.faults.clear()
    build("alpha")
    build("beta")  # evaluated, and cached, with the packages in the store
    result.unlink()
    run("nix-store", "--gc", env=env)
    assert list(machine.store.glob("store/*-torchstone-packages-*")) == []
    build("beta")
