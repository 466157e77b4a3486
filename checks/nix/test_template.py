"""The commands of docs/downstream.md for the template and the example, as written, on each Nix."""

import json
import os
import re
import shutil

import pytest

from commands import NO_CACHES, ROOT, commit_all, private_store, remove_store, run, write
from flakes import copy_runtime_to, copy_tracked_files
from manual import block

# Has what the overlay uses of nixpkgs, with the pinned runtime for every Python environment.
NIXPKGS = """
{ system, config, overlays }:
let
  runtime = (import ./nix/lib.nix { nixpkgs = null; }).runtimes.${system}.cpu;
  torch = { cudaSupport = config.cudaSupport or false; cudaCapabilities = [ "8.9" ]; src = ./.; };
  names = [ "expecttest" "filelock" "mpmath" "msgspec" "numpy" "nvidia-ml-py" "pytest" "rich" "scipy" ];
  pkgs = builtins.listToAttrs (map (name: { inherit name; value = name; }) names) // { inherit torch; };
  final = builtins.foldl' (prev: overlay: prev // overlay final prev) {
    stdenv.cc = runtime;
    python3 = { inherit pkgs; withPackages = select: builtins.deepSeq (select pkgs) runtime; };
  } overlays;
in final
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Has a clone in ~/torchstone. Its example differs in one address: GitHub may be out of reach."""
    home = tmp_path_factory.mktemp("home")
    nixpkgs = write(home / "nixpkgs", {"flake.nix": "{ outputs = _: { }; }", "default.nix": NIXPKGS})
    shutil.copytree(ROOT / "nix", nixpkgs / "nix")
    example = copy_tracked_files(home / "torchstone") / "examples/nixpkgs/flake.nix"
    example.write_text(re.sub(r'github:NixOS/nixpkgs[^"]*', f"path:{nixpkgs}", example.read_text()))
    commit_all(home / "torchstone")
    return home


@pytest.fixture(scope="module")
def user(nix_path, home, tmp_path_factory):
    """The environment of someone with that home and that Nix, who has the runtime already."""
    directory = tmp_path_factory.mktemp("user")
    cache = run("bash", "-c", "source nix/host.sh && echo $cache").stdout.strip()
    env = {
        "PATH": nix_path,
        "HOME": str(home),
        "XDG_CONFIG_HOME": str(directory / "config"),
        "XDG_CACHE_HOME": str(directory / "cache"),
        "TORCHSTONE_CACHE": cache,
        "NIX_CONFIG": f"{os.environ['NIX_CONFIG']}\n{NO_CACHES}",
    }
    if nix_path != os.environ["PATH"]:
        copy_runtime_to(directory / "store")
        env |= private_store(directory / "store")
    yield env
    remove_store(directory / "store")


def follow(commands: str, user: dict[str, str], directory) -> None:
    assert "--override" not in commands
    run("bash", "-ec", commands, cwd=directory, env=user)


def test_the_template_builds_as_documented(user, tmp_path):
    follow(block("downstream.md", "--template"), user, tmp_path)
    test = (tmp_path / "result").readlink()
    report = run("nix-store", "--query", "--references", test, env=user).stdout.strip()
    found = json.loads(run("nix", "store", "cat", f"{report}/results.json", env=user).stdout)
    assert found["contract"]["imports"] == ["mybackend"]
    assert ("neg", "passed") in {(case["op"], case["outcome"]) for case in found["cases"]}
    run("nix", "build", "--no-link", ".#tests.mybackend.metadata", cwd=tmp_path, env=user)


def test_the_example_builds_through_the_overlay_as_documented(user, tmp_path):
    follow(block("downstream.md", "examples/nixpkgs"), user, tmp_path)
    assert (tmp_path / "result-1").readlink().name.endswith("-torchstone-cpu")
    run("nix", "build", "--no-link", ".#tests.cuda.metadata", cwd=tmp_path, env=user)
    features = run("nix", "eval", "--json", ".#tests.cuda.requiredSystemFeatures", cwd=tmp_path, env=user)
    assert json.loads(features.stdout) == ["cuda"]
