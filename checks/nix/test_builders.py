"""The settings of docs/builders.md, as written, on remote builders that have no GPU."""

import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from builders import Builder, machines
from commands import SYSTEM, private_store, remove_store, run, write
from flakes import build, copy_runtime_to, overridden, results
from manual import block

DRIVER = "/var/lib/nvidia-driver"
LOCKS = "/run/torchstone-locks"
#: Lends a build the host's shell, so that these builders need no runtime.
SHELL = "sandbox = true\nsandbox-paths = /bin /usr /lib /lib64?\n"
LOOK = f"""derivation {{
    name = "look"; system = "{SYSTEM}"; requiredSystemFeatures = [ "cuda" ];
    builder = "/bin/sh"; args = [ "-c" "echo /run/*/* /run/*/*/* >$out" ];
}}"""


@pytest.fixture
def client(nix_path, tmp_path):
    """The environment of a machine that lacks the feature `cuda`."""
    env = private_store(tmp_path / "client/store") | {"PATH": nix_path, "XDG_CACHE_HOME": str(tmp_path)}
    env["NIX_CONFIG"] += "\nsystem-features ="
    yield env
    for store in tmp_path.glob("*/store"):
        remove_store(store)


def seen_on(builder: Builder, client: dict[str, str]) -> list[str]:
    """What a remote build finds under /run."""
    out = run("nix-build", "--no-out-link", "--expr", LOOK, *machines(builder), env=client).stdout.strip()
    return [path for path in Path(client["NIX_REMOTE"] + out).read_text().split() if "*" not in path]


def settings_of(distribution: str, driver: Path) -> str:
    """The documented nix.conf, with `driver` as the driver's package."""
    if distribution == "other":
        return block("builders.md", DRIVER + "?").replace(DRIVER, f"{driver}/lib")
    module = f'({block("builders.md", "nix.settings")}) {{ config.hardware.nvidia.package = "{driver}"; }}'
    settings = json.loads(run("nix", "eval", "--json", "--expr", f"({module}).nix.settings").stdout)
    return "".join(f"{name} = {' '.join(values)}\n" for name, values in settings.items())


def test_builds_go_on_while_every_documented_path_is_absent(client, tmp_path):
    settings = block("builders.md", "extra-system-features = cuda") + block("builders.md", f"= {LOCKS}")
    absent, count = re.subn(r"(?<=[ =])/(?=dev/|var/|run/torch)", f"{tmp_path}/absent/", settings)
    assert count == 5
    assert seen_on(Builder(tmp_path / "gpu1", SHELL + absent), client) == []


@pytest.mark.parametrize("distribution", ["nixos", "other"])
def test_a_remote_build_sees_the_driver(client, tmp_path, distribution):
    write(tmp_path, {"driver/lib/libcuda.so.1": ""})
    builder = Builder(tmp_path / "gpu1", SHELL + settings_of(distribution, tmp_path / "driver"))
    assert "/run/opengl-driver/lib/libcuda.so.1" in seen_on(builder, client)


@pytest.mark.parametrize("is_sent_first", [False, True])
def test_a_hook_can_read_a_remote_derivation_only_if_it_is_sent_first(client, tmp_path, is_sent_first):
    """Why nix-required-mounts does not do. If a later Nix fails this, docs/builders.md can advise it."""
    hook = f"""#!/bin/sh
        ! grep -qs cuda "{tmp_path}/gpu1/store$1" ||
            printf 'extra-sandbox-paths\\n/run/gpu={tmp_path}/gpu\\n\\n'
    """
    write(tmp_path, {"hook": hook, "gpu/device": ""})
    (tmp_path / "hook").chmod(0o755)
    builder = Builder(tmp_path / "gpu1", f"{SHELL}system-features = cuda\npre-build-hook = {tmp_path}/hook")
    if is_sent_first:
        run("nix", "copy", "--derivation", "--to", builder.address, "--expr", LOOK, env=client)
    assert seen_on(builder, client) == (["/run/gpu/device"] if is_sent_first else [])


@pytest.mark.release  # a machine may lack systemd-tmpfiles
def test_the_tmpfiles_rule_makes_the_directory_of_locks(tmp_path):
    write(tmp_path, {"etc/tmpfiles.d/torchstone.conf": block("builders.md", f"d {LOCKS}")})
    run("systemd-tmpfiles", "--create", f"--root={tmp_path}")
    assert Path(f"{tmp_path}{LOCKS}").stat().st_mode & 0o7777 == 0o1777


# Holds a shard, once it has started, on a builder whose /run/torchstone-locks has the file `hold`.
HOLD = f"""
import pathlib, time
if pathlib.Path("{LOCKS}/hold").exists():
    pathlib.Path("{LOCKS}/held").touch()
    time.sleep(3600)
"""


@pytest.mark.release
def test_four_shards_on_two_builders_survive_the_loss_of_one(client, tmp_path):
    write(tmp_path, {"plugin/hold.py": HOLD, "gpu1/locks/.keep": "", "gpu2/locks/hold": ""})
    gpu1, gpu2 = builders = [
        Builder(
            tmp_path / name,
            block("builders.md", "extra-system-features = cuda")
            + block("builders.md", f"= {LOCKS}").replace(LOCKS, f"{LOCKS}={tmp_path}/{name}/locks"),
        )
        for name in ("gpu1", "gpu2")
    ]
    selection = 'level = "smoke"; args = [ "--op=add" "--op=cosh" "--op=sum" ];'
    settings = f'{selection} modules = [ "hold" ]; pythonPath = [ {tmp_path}/plugin ];'
    sharded = overridden(f'{settings} shards = 4; features = [ "cuda" ]; cudaSupport = false;')
    command = [
        "nix",
        "build",
        "--keep-going",
        "--out-link",
        tmp_path / "result",
        *sharded,
        *machines(*builders),
    ]
    copy_runtime_to(Path(client["NIX_REMOTE"]))
    # With the tester and the merge's command built, the first thing that each builder gets is a shard.
    steps = run("nix", "path-info", "--derivation", "--recursive", *sharded, env=client).stdout.split()
    programs = [step for step in steps if step.endswith(("-torchstone.drv", "-torchstone-cpu.drv"))]
    assert len(programs) == 2
    run("nix-store", "--realise", *programs, env=client)

    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, env=os.environ | client, stderr=log) as first,
    ):
        while not (tmp_path / "gpu2/locks/held").exists():
            assert first.poll() is None, (tmp_path / "log").read_text()
            time.sleep(0.2)
        gpu2.lose()
    assert first.returncode != 0
    assert len(gpu1.built("shard-?-of-4")) == 3, (tmp_path / "log").read_text()

    again = run(*command, env=client).stderr
    assert len(set(re.findall(r"building '\S+-shard-(\d)-of-4\.drv'", again))) == 1
    assert len(gpu1.built("shard-?-of-4")) == 4

    test = Path(f"{client['NIX_REMOTE']}{(tmp_path / 'result').readlink()}")
    merged, whole = Path(f"{client['NIX_REMOTE']}{test.readlink()}"), build(*overridden(settings))
    assert {case["op"] for case in results(whole)["cases"]} >= {"add", "cosh", "sum"}
    for name in ("results.json", "summary.txt", "build.json"):
        assert (merged / name).read_bytes() == (whole / name).read_bytes()
