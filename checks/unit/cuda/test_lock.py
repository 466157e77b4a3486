"""The lock, between real processes. Its devices need not exist: only their names matter."""

import fcntl
import multiprocessing
import os
import signal
import subprocess
import threading
from types import SimpleNamespace

import pytest
import torch

from torchstone.core.errors import UnverifiedError, UsageError
from torchstone.device.lock import DeviceLock, lock_path, run_with_gpu_lock

FIRST, SECOND = torch.device("xla:0"), torch.device("xla:1")
FORK = multiprocessing.get_context("fork")
#: Only a broken lock makes a test wait this long.
PATIENCE = 60


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHSTONE_LOCK_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def start():
    """Runs a function in a fork, with a function to report by. Gives the process and one to listen by."""
    started = []

    def start(function):
        ours, theirs = FORK.Pipe()
        started.append(FORK.Process(target=function, args=(theirs.send,)))
        started[-1].start()
        return started[-1], lambda: ours.recv() if ours.poll(PATIENCE) else "silence"

    yield start
    for process in started:
        process.kill()
        process.join()


def is_held(device=FIRST):
    with lock_path(device).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def contend(report):
    with DeviceLock(FIRST, report):
        report("inside")


def test_no_increment_is_lost_between_processes(start, directory):
    counter = directory / "counter"
    counter.write_text("0")

    def increment():
        value = int(counter.read_text())
        os.sched_yield()
        counter.write_text(str(value + 1))

    def count(report):
        for _ in range(100):
            run_with_gpu_lock(increment, device=FIRST)
        report("done")

    assert [listen() for _, listen in [start(count) for _ in range(4)]] == ["done"] * 4
    assert counter.read_text() == "400"


def test_a_contender_says_that_it_waits_and_enters_after_the_release(start):
    with DeviceLock(FIRST):
        _, listen = start(contend)
        assert listen() is True
    assert [listen(), listen()] == [False, "inside"]


def test_another_device_is_free(start):
    with DeviceLock(SECOND):
        assert start(contend)[1]() == "inside"


@pytest.mark.parametrize("child", ["fork", "exec"])
def test_a_killed_holder_releases_it_though_its_child_lives_on(start, child):
    def hold(report):
        with DeviceLock(FIRST):
            if child == "exec":
                report(subprocess.Popen(["sleep", "600"], close_fds=False).pid)
            elif os.fork() == 0:
                report(os.getpid())
            signal.pause()

    holder, listen = start(hold)
    orphan, inode = listen(), lock_path(FIRST).stat().st_ino
    try:
        _, listen = start(contend)
        assert listen() is True
        os.kill(holder.pid, signal.SIGKILL)
        assert [listen(), listen()] == [False, "inside"]
    finally:
        os.kill(orphan, signal.SIGKILL)
    assert lock_path(FIRST).stat().st_ino == inode


def test_it_is_re_entrant_across_objects_and_threads():
    lock, inside = DeviceLock(FIRST), []
    with lock:
        with lock, DeviceLock(FIRST):
            thread = threading.Thread(
                target=lambda: run_with_gpu_lock(inside.append, 1, device=FIRST), daemon=True
            )
            thread.start()
            thread.join(PATIENCE)
        assert is_held()
    assert (inside, is_held()) == ([1], False)


def test_arguments_results_and_errors_pass_through():
    assert run_with_gpu_lock(lambda a, function: (a, function, is_held()), 1, function=2, device="xla") == (
        1, 2, True,
    )  # fmt: skip
    with pytest.raises(ZeroDivisionError):
        run_with_gpu_lock(divmod, 1, 0, device=FIRST)
    assert not is_held()


def test_queued_work_ends_before_the_release(monkeypatch):
    seen = []
    module = SimpleNamespace(synchronize=lambda device: seen.append((device, is_held())))
    monkeypatch.setattr(torch, "xla", module, raising=False)
    run_with_gpu_lock(list, device=FIRST)
    assert seen == [(FIRST, True)]


def test_a_gpu_has_one_file_under_any_index(monkeypatch):
    def paths(*uuids):
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda i: SimpleNamespace(uuid=uuids[i]))
        return [lock_path(torch.device("cuda", index)).name for index in range(len(uuids))]

    assert paths("a1", "b2") == ["torchstone-cuda-a1.lock", "torchstone-cuda-b2.lock"]
    assert paths("b2") == ["torchstone-cuda-b2.lock"]


def test_the_default_directory_is_the_same_for_everyone(monkeypatch, directory):
    monkeypatch.delenv("TORCHSTONE_LOCK_DIR")
    monkeypatch.setenv("TMPDIR", str(directory))
    assert str(lock_path(FIRST)) == "/tmp/torchstone-xla-0.lock"


def test_every_user_can_open_the_file_whatever_the_umask(directory):
    before = os.umask(0o077)
    try:
        DeviceLock(FIRST)
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in directory.iterdir()] == [0o444]


def test_the_cpu_is_not_locked(directory):
    assert run_with_gpu_lock(lambda: list(directory.iterdir()), device="cpu") == []


def test_no_accelerator_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: None)
    with pytest.raises(UnverifiedError, match="no accelerator"):
        run_with_gpu_lock(list)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.parent.rmdir(), "No such file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to("elsewhere"), "symbolic links"),
    ],
)
def test_an_unusable_path_is_named(spoil, cause):
    spoil(lock_path(FIRST))
    with pytest.raises(UsageError, match=f"{cause}.*TORCHSTONE_LOCK_DIR"):
        DeviceLock(FIRST)
