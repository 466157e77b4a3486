"""nix/bootstrap and nix/relock, with the real Nix, micromamba and pip, on a mock mirror's tiny runtime."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from commands import BOOTSTRAP, NO_BUILD_USERS, ROOT, SYSTEM, remove_store, run
from mirror import ALPHA, BETA, GAMMA, RECIPE


def test_relock_pins_dependencies_and_no_address(machine):
    lock = machine.lock.read_text()
    assert {ALPHA, BETA, GAMMA} <= {package["file"] for package in json.loads(lock)["packages"]}
    assert "127.0.0.1" not in lock


def test_relock_explains_what_it_cannot_solve_and_keeps_the_lock(machine):
    before = machine.lock.read_text()
    (machine.runtime / "runtime.toml").write_text(RECIPE.replace('"alpha"', '"alpha 7.*"'))
    stderr = run(ROOT / "nix/relock", machine.runtime, env=machine.env, status=1).stderr
    assert "could not solve" in stderr
    assert "alpha" in stderr
    assert machine.lock.read_text() == before


def test_packages_are_fetched_once_and_survive_garbage_collection(machine, mirror):
    assert "unpacking alpha" in machine.succeeds()
    shutil.rmtree(machine.cache / "archives")
    run("nix-store", "--gc", env=machine.env)
    mirror.requests.clear()
    with (machine.cache / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as while another runtime downloads
        assert machine.succeeds("timeout", "60") == ""
    assert mirror.requests == []


def test_the_command_gets_flakes_and_the_strict_sandbox_and_sets_the_exit_status(machine):
    machine.env["NIX_CONFIG"] += "\nsandbox = false\nmax-silent-time = 1234"
    script = "nix show-config --json; exit 7"
    result = run(BOOTSTRAP, "--runtime", machine.runtime, "sh", "-c", script, env=machine.env, status=7)
    settings = {name: entry["value"] for name, entry in json.loads(result.stdout).items()}
    assert settings["max-silent-time"] == 1234
    assert settings["sandbox-fallback"] is False
    assert not (machine.directory / ".config").exists()
    result = run(BOOTSTRAP, "--runtime", machine.runtime, "nix", "show-config", env=machine.env)
    assert "sandbox = true" in result.stdout.splitlines()


@pytest.mark.parametrize(("file", "stop"), [(ALPHA, signal.SIGKILL), (GAMMA, signal.SIGINT)])
def test_an_interrupted_download_is_redone(machine, mirror, file, stop):
    mirror.faults[file] = ["stall"]
    with subprocess.Popen(
        machine.command(),
        env=os.environ | machine.env,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
    ) as process:
        stalled = mirror.stalled.wait(120)
        os.killpg(process.pid, stop)
    assert stalled
    assert process.returncode != 0
    assert not machine.ran.exists()
    machine.succeeds()
    assert mirror.requests.count(file) == 2
    if file == GAMMA:
        assert mirror.requests.count(ALPHA) == 1, "what had arrived should be kept"


@pytest.mark.parametrize("fault", ["corrupt", pytest.param("cut", marks=pytest.mark.release)])
def test_a_damaged_download_is_redone(machine, mirror, fault):
    mirror.faults.update({ALPHA: [fault], GAMMA: [fault]})
    machine.succeeds()
    assert mirror.requests.count(ALPHA) > 1
    assert mirror.requests.count(GAMMA) > 1


def test_a_damaged_file_in_the_cache_is_replaced(machine, mirror):
    machine.succeeds()
    remove_store(machine.store)
    (machine.cache / "archives" / BETA).write_bytes(b"rot")
    mirror.requests.clear()
    assert f"{BETA} does not match the lock" in machine.succeeds()
    assert {ALPHA, BETA, GAMMA} & set(mirror.requests) == {BETA}


@pytest.mark.parametrize("name", ["beta", pytest.param("gamma", marks=pytest.mark.release)])
def test_a_wrong_hash_names_the_package(machine, name):
    machine.succeeds()  # the right packages, already in the store, must not hide it
    (right,) = (p["sha256"] for p in json.loads(machine.lock.read_text())["packages"] if p["name"] == name)
    machine.edit_lock(right, "0" * 64)
    (line,) = machine.fails().partition("could not fetch these packages:\n")[2].splitlines()
    assert line.startswith(f"  {name}: ")
    assert f"has sha256 {right}, the lock says {'0' * 64}" in line


def test_a_package_the_mirror_lacks_is_named(machine, mirror):
    mirror.faults[GAMMA] = ["absent"] * 9
    assert "  gamma: not downloaded" in machine.fails()


def test_a_wrong_tree_hash_points_to_relock(machine):
    machine.edit_lock(json.loads(machine.lock.read_text())["tree"], f"sha256-{'A' * 43}=")
    assert "nix/relock" in machine.fails()
    assert not (machine.cache / "roots").exists()


def test_it_stops_before_downloading_where_namespaces_are_forbidden(machine, mirror):
    # The limit belongs to the new user namespace and ends with it.
    limited = 'echo {} >/proc/sys/user/max_net_namespaces && exec "$@"'
    unshare = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-c"]
    assert "the Nix sandbox does not work" in machine.fails(*unshare, limited.format(0), "sh")
    assert mirror.requests == []
    machine.succeeds(*unshare, limited.format(100), "sh")


def test_it_stops_where_a_daemon_ignores_the_request_for_a_sandbox(machine, mirror):
    socket = machine.directory / "socket"
    machine.env |= {
        "NIX_DAEMON_SOCKET_PATH": str(socket),
        "NIX_STORE_DIR": str(machine.store / "store"),
        "NIX_STATE_DIR": str(machine.store / "state"),
        "NIX_LOG_DIR": str(machine.store / "log"),
        "NIX_REMOTE": "daemon",
    }
    settings = {"NIX_REMOTE": "local", "NIX_CONFIG": f"sandbox = false\ntrusted-users =\n{NO_BUILD_USERS}"}
    with subprocess.Popen(["nix-daemon"], env=os.environ | machine.env | settings) as daemon:
        try:
            while not socket.exists():
                assert daemon.poll() is None
                time.sleep(0.05)
            assert "the Nix sandbox is not in effect" in machine.fails()
        finally:
            daemon.terminate()
    assert mirror.requests == []


def test_the_runtime_is_inferred_from_the_command(machine):
    copy = machine.directory / "nix"
    shutil.copytree(ROOT / "nix", copy, ignore=shutil.ignore_patterns("runtimes"))
    shutil.copytree(machine.runtime, copy / "runtimes/tiny")
    for attribute in (".#tests.tiny", ".#testers.tiny.ops"):
        assert run(copy / "bootstrap", "echo", attribute, env=machine.env).stdout == f"{attribute}\n"
    for command in (["true"], ["echo", ".#tests.tiny.metadata"]):
        assert "no runtime 'cpu'" in run(copy / "bootstrap", *command, env=machine.env, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no command given"),
        (["--runtime"], "--runtime needs a name"),
        (["--runtime", "tpu", "true"], "no runtime 'tpu'; there is: cpu"),
        (["--fast", "true"], "unknown option --fast"),
        (["no-such-program"], "command not found: no-such-program"),
    ],
)
def test_bad_usage_names_the_cause(machine, arguments, cause):
    assert cause in run(BOOTSTRAP, *arguments, env=machine.env, status=2).stderr


def test_a_system_without_a_lock_is_named(machine):
    machine.lock.unlink()
    assert f"has no lock for {SYSTEM}" in machine.fails()
