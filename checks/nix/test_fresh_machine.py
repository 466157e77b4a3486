"""What nix/bootstrap does about a host that lacks something.

Most tests are an ordinary user in namespaces of their own, where stand-ins play sudo and the system's
programs. Those marked `release` have the real ones, under checks/nix/bare-machine.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from commands import BOOTSTRAP, ROOT, SYSTEM, path_without, run
from mirror import ALPHA, tar

AS_ROOT = ("apt-get", "dnf", "pacman", "sudo", "usermod", "sg", "systemctl")
NO_NAMESPACES = "echo 0 >/proc/sys/user/max_net_namespaces"  # the limit ends with the user namespace
NO_STORE = "mount -t tmpfs -o mode=555 none /nix"
SYSTEMD = "mkdir -p /run/systemd/system"
EMPTY_TREE = "sha256-pQpattmS9VmO3ZIQUFn66az8GSmB4IvYhTTCFn6SUmo="
EMPTY_LOCK = json.dumps({"system": SYSTEM, "tree": EMPTY_TREE, "packages": []})

nix_can_be_hidden = pytest.mark.skipif(
    Path("/nix/var/nix/profiles/default/bin/nix").exists(), reason="bootstrap would find this Nix"
)


def user(*setup: str) -> list[str]:
    """Runs `setup` as root of a private view, then its arguments unprivileged. No daemon outlives it."""
    view = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    script = ["mount -t tmpfs none /run", *setup, 'unshare --map-user=1000 --map-group=1000 "$@"']
    return [*view, "sh", "-ec", "\n".join(script), "sh"]


def kernel_setting(name: str, value: int) -> str:
    return f"mount -t tmpfs none /proc/sys/kernel; echo {value} >/proc/sys/kernel/{name}"


class Host:
    """A machine's PATH, less some programs and with stand-ins that report their calls."""

    def __init__(self, machine, *hidden: str) -> None:
        self.path = Path(path_without(machine.directory / "path", *AS_ROOT, *hidden))
        machine.env["PATH"] = str(self.path)
        if "python" not in hidden:
            self.program("python3", f'exec {sys.executable} "$@"')

    def program(self, name: str, script: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        (self.path / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.path / name).chmod(0o755)

    def stand_in(self, name: str, script: str = "") -> None:
        self.program(name, f'echo "CALLED {name} $*" >&2\n{script}')


def calls(stderr: str, name: str) -> list[str]:
    return re.findall(rf"^CALLED {name} (.*)", stderr, re.MULTILINE)


def with_no_packages(machine, *setup: str, command=("true",), status: int = 0):
    """Runs bootstrap on a runtime that takes no time to fetch."""
    machine.lock.write_text(EMPTY_LOCK)
    return run(
        *user(*setup), BOOTSTRAP, "--runtime", machine.runtime, *command, env=machine.env, status=status
    )


def in_host_sh(machine, script: str, status: int = 0, nix: Path = ROOT / "nix"):
    script = f"set -euo pipefail; source {nix}/host.sh; {script}"
    return run(*user(), "bash", "-c", script, env=machine.env, status=status)


# The distribution's packages


@pytest.mark.parametrize(
    ("manager", "ending"),
    [
        ("apt-get", "--no-install-recommends python3-pip python3-venv g++"),
        ("dnf", "--assumeyes python3-pip gcc-c++"),
        ("pacman", "--noconfirm python-pip gcc"),
    ],
)
def test_missing_packages_are_announced_and_installed_together(machine, manager, ending):
    host = Host(machine, "python", "g++")
    host.stand_in("sudo", 'exec "$@"')
    host.stand_in(manager)
    assert in_host_sh(machine, "need_host_packages bash").stderr == ""
    stderr = in_host_sh(machine, "need_host_packages python bash g++").stderr
    assert re.match(rf".*this machine lacks python g\+\+\. Running as root: {manager} ", stderr)
    assert len(calls(stderr, "sudo")) == 1
    assert calls(stderr, manager)[-1].endswith(ending)


def test_packages_that_cannot_be_installed_are_named(machine):
    host = Host(machine, "zstd")
    assert "lacks zstd, and has no apt-get" in in_host_sh(machine, "need_host_packages zstd", 1).stderr
    host.stand_in("apt-get", "exit 100")
    assert "no sudo\n  As root, run: apt-get" in in_host_sh(machine, "need_host_packages zstd", 1).stderr
    host.stand_in("sudo", 'exec "$@"')
    assert "could not install zstd" in in_host_sh(machine, "need_host_packages zstd", 1).stderr


@nix_can_be_hidden
def test_a_missing_nix_and_git_are_installed(machine):
    host = Host(machine, "nix", "git")
    programs = f"{Path(shutil.which('nix')).parent}/nix* {shutil.which('git')}"
    host.stand_in("sudo", 'exec "$@"')
    host.stand_in("apt-get", f'[ "$1" = update ] || ln -s {programs} {host.path}')
    assert calls(with_no_packages(machine).stderr, "apt-get")[-1].endswith(" nix-bin git")


# micromamba


@pytest.fixture(scope="module")
def rattler(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rattler")
    run(sys.executable, "-m", "pip", "download", "-d", directory, "-r", ROOT / "nix/host/rattler.txt")
    return directory


@pytest.fixture
def pinned(machine, mirror, rattler):
    """A copy of nix/ that pins the mirror's micromamba, for a machine with none."""
    Host(machine, "micromamba")
    machine.env["PIP_FIND_LINKS"] = str(rattler)
    archive = tar({"bin/micromamba": b"#!/bin/sh\necho pinned"}, "w:bz2", permissions=0o755)
    mirror.pages["/conda-forge/linux-64/micromamba-1-0.tar.bz2"] = archive
    copy = shutil.copytree(ROOT / "nix", machine.directory / "nix")
    pin = f"{hashlib.sha256(archive).hexdigest()}  linux-64/micromamba-1-0.tar.bz2\n"
    (copy / "host/micromamba.txt").write_text(pin)
    return copy


def test_a_missing_micromamba_is_announced_and_installed_once(machine, pinned):
    first, second = (in_host_sh(machine, "need_micromamba; micromamba", nix=pinned) for _ in range(2))
    assert "micromamba is not installed. Putting the pinned one in" in first.stderr
    assert (first.stdout, second.stdout, second.stderr) == ("pinned\n", "pinned\n", "")


@pytest.mark.parametrize("pin", ["rattler.txt", "micromamba.txt"])
def test_a_tool_that_differs_from_its_pin_is_not_installed(machine, pinned, pin):
    file = pinned / "host" / pin
    file.write_text(re.sub("[0-9a-f]{64}", "0" * 64, file.read_text()))
    stderr = in_host_sh(machine, "need_micromamba", 1, nix=pinned).stderr
    assert "0" * 64 in stderr
    assert "could not install micromamba" in stderr
    assert list(machine.cache.iterdir()) == []


def test_the_users_own_micromamba_is_found_off_the_path(machine):
    Host(machine, "micromamba")
    own = machine.directory / ".local/bin/micromamba"
    own.parent.mkdir(parents=True)
    own.touch(0o755)
    assert in_host_sh(machine, "need_micromamba; command -v micromamba").stdout == f"{own}\n"


def test_a_python_that_is_lent_is_pinned_by_hash(machine):
    Host(machine, "python").stand_in("micromamba", "exit 1")
    (call,) = calls(in_host_sh(machine, "with_fetch_tools -V", 1).stderr, "micromamba")
    specs = call.partition("--channel conda-forge ")[2].split()
    assert {"python", "pip", "zstd"} <= {spec.partition("=")[0] for spec in specs}
    assert [spec for spec in specs if not re.search(r"\[sha256=[0-9a-f]{64}\]$", spec)] == []


# Where it cannot work


@nix_can_be_hidden
@pytest.mark.parametrize(
    ("setup", "remedy"),
    [
        (NO_NAMESPACES, "--privileged"),
        (
            kernel_setting("apparmor_restrict_unprivileged_userns", 1),
            "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
        ),
        (
            f"{NO_NAMESPACES}; {kernel_setting('unprivileged_userns_clone', 0)}",
            "sudo sysctl kernel.unprivileged_userns_clone=1",
        ),
        ("echo 'download 1 MB\nunpacked 999999999 MB' >$SIZES", "too little disk"),
    ],
    ids=["container", "apparmor", "userns_clone", "disk"],
)
def test_it_installs_nothing_where_it_cannot_work(machine, mirror, setup, remedy):
    host = Host(machine, "nix")
    host.stand_in("sudo")
    host.stand_in("apt-get")
    machine.env["SIZES"] = str(machine.lock.with_suffix(".sizes"))
    stderr = machine.fails(*user(setup))
    assert remedy in stderr
    assert "CALLED" not in stderr
    assert mirror.requests == []


@pytest.mark.parametrize(
    ("disks", "need"),
    [({".": 4}, "5.0 GB"), ({"cache": 2, "store": 9}, "3.0 GB"), ({"cache": 9, "store": 3}, "4.0 GB")],
    ids=["shared", "cache", "store"],
)
def test_the_need_for_disk_follows_from_the_sizes(machine, mirror, disks, need):
    machine.lock.with_suffix(".sizes").write_text("download 1000 MB\nunpacked 2000 MB\n")
    disk = machine.directory / "disk"
    machine.env |= {"TORCHSTONE_CACHE": f"{disk}/cache", "NIX_REMOTE": f"{disk}/store"}
    mounts = [f"mount --mkdir -t tmpfs -o size={size}g none {disk / name}" for name, size in disks.items()]
    smallest = disk / min(disks, key=disks.get)
    assert f"the runtime tiny needs {need} on {smallest}, which has" in machine.fails(*user(*mounts))
    assert mirror.requests == []


def test_what_has_arrived_needs_no_disk(machine):
    sizes = machine.lock.with_suffix(".sizes")
    assert sizes.read_text() == "download 1 MB\nunpacked 1 MB\n"
    sizes.write_text("download 9000000 MB\nunpacked 1 MB\n")
    for directory in ("archives", "unpacked"):
        (machine.cache / directory).mkdir(parents=True)
        with (machine.cache / directory / ALPHA).open("wb") as sparse:
            sparse.truncate(1_000_000_000)
    assert "needs 8998.1 GB" in machine.fails()
    sizes.unlink()
    assert "cannot tell whether the runtime fits" in with_no_packages(machine).stderr
    sizes.write_text("download 9000000 MB\nunpacked 1 MB\n")
    assert with_no_packages(machine).stderr == ""


@pytest.mark.parametrize(
    "lock", sorted(ROOT.glob("nix/runtimes/*/*.json")), ids=lambda lock: lock.parent.name
)
def test_the_manual_gives_the_need_of_each_runtime(machine, lock):
    machine.runtime = lock.parent
    disk = str(machine.directory / "disk")
    machine.env |= {"TORCHSTONE_CACHE": disk, "NIX_REMOTE": disk}
    stderr = machine.fails(*user(f"mount --mkdir -t tmpfs -o size=64m none {disk}"))
    need = re.search(r"needs (\S+ GB)", stderr)[1]
    assert re.search(rf"\| `{lock.parent.name}` \|.* {need} \|\n", (ROOT / "docs/bootstrap.md").read_text())


# Access to the store


@nix_can_be_hidden
def test_the_first_user_gets_a_store_of_their_own(machine):
    host = Host(machine)
    host.stand_in("sudo", 'exec "$@"')
    machine.env["NIX_REMOTE"] = ""
    result = with_no_packages(machine, NO_STORE, command=["sh", "-c", "ls -d /nix/store/*-packages-*/"])
    assert calls(result.stderr, "sudo") == ["sh -c install -d -m 755 -o 1000 -g 1000 /nix"]
    assert result.stdout.startswith("/nix/store/")


@pytest.fixture
def daemon_host(machine):
    """A host whose store is reached only through a daemon, with Debian's settings. None is running."""
    host = Host(machine)
    host.sockets = machine.store / "state/daemon-socket"
    host.sockets.mkdir(parents=True)
    host.settings = machine.directory / "nix.conf"
    host.settings.write_text(f"sandbox = false\ntrusted-users =\n{machine.env['NIX_CONFIG']}\n")
    machine.env |= {
        "NIX_REMOTE": "daemon",
        "NIX_CONF_DIR": str(machine.directory),
        "NIX_STORE_DIR": str(machine.store / "store"),
        "NIX_STATE_DIR": str(machine.store / "state"),
        "NIX_LOG_DIR": str(machine.store / "log"),
    }
    host.stand_in("sudo", 'NIX_REMOTE=local NIX_CONFIG= exec "$@"')
    return host


def test_without_systemd_it_starts_a_daemon_that_sandboxes(machine, daemon_host):
    before = daemon_host.settings.read_text()
    stderr = with_no_packages(machine).stderr
    assert stderr.index("the Nix daemon is not running") < stderr.index("CALLED sudo")
    assert daemon_host.settings.read_text() == before


def test_with_systemd_it_starts_the_daemon_and_turns_on_its_sandbox(machine, daemon_host):
    pid = machine.directory / "pid"
    stop = f"[ $1 != restart ] || {{ kill -9 $(cat {pid}); rm {daemon_host.sockets}/socket; }}"
    daemon_host.stand_in("systemctl", f"[ $1 != is-active ] || exit 0\n{stop}\nnix-daemon & echo $! >{pid}")
    stderr = with_no_packages(machine, SYSTEMD).stderr
    assert [call.split()[0] for call in calls(stderr, "systemctl")] == ["start", "is-active", "restart"]
    assert "turning it on for all its users" in stderr
    assert daemon_host.settings.read_text().endswith("\nsandbox = true\n")


def test_it_joins_the_daemons_group_with_no_new_login(machine, daemon_host):
    sockets = daemon_host.sockets
    sockets.chmod(0)
    daemon_host.program("stat", f'[ $1 = --format=%G ] && echo nix-users || exec {shutil.which("stat")} "$@"')
    daemon_host.program("id", 'case "$*" in --group) echo 1000 ;; --user*) echo ada ;; *) echo staff ;; esac')
    daemon_host.stand_in("usermod")
    daemon_host.stand_in("sg", f'chmod 700 {sockets}; unset LD_LIBRARY_PATH; exec sh -c "$3"')
    machine.env["LD_LIBRARY_PATH"] = "/a driver"
    awkward = ["it's", 'a "b"\n$c', ""]
    command = ["sh", "-c", 'printf "%s|" "$LD_LIBRARY_PATH" "$@"; exit 7', "sh", *awkward]
    result = with_no_packages(machine, command=command, status=7)
    assert result.stdout.split("|")[:-1] == ["/a driver", *awkward]
    assert calls(result.stderr, "usermod") == ["--append --groups nix-users ada"]
    assert [call.split()[0] for call in calls(result.stderr, "sg")] == ["nix-users", "staff"]


def test_it_joins_no_other_group(machine, daemon_host):
    daemon_host.sockets.chmod(0)
    stderr = machine.fails(*user())
    daemon_host.sockets.chmod(0o700)
    assert "cannot use the Nix store" in stderr
    assert "CALLED" not in stderr


# The real thing


@pytest.mark.release
@pytest.mark.skipif(os.geteuid() != 0, reason="checks/nix/bare-machine needs root")
def test_on_debian_root_comes_first_and_then_an_ordinary_user():
    script = f"""
        for program in nix micromamba python3 git zstd cc; do command -v $program && exit 1; done
        mkdir ~/empty && touch ~/empty/runtime.toml && echo '{EMPTY_LOCK}' >~/empty/{SYSTEM}.json
        sudo nix/bootstrap --runtime ~/empty true
        tools="nix/bootstrap --runtime checks/nix/fixture/tools"
        $tools nix-build nix/sandbox-probe.nix --argstr nonce 1 --attr starts >&2
        stat --format='%U %G' result result/
        $tools sh -c 'exit 7' 2>&1 || echo $?
    """
    result = run(ROOT / "checks/nix/bare-machine", "bash", "-ec", script)
    assert result.stdout == "newcomer newcomer\nroot root\n7\n"
    assert "usermod --append --groups nix-users" in result.stderr
    assert "the Nix daemon is not running" in result.stderr
