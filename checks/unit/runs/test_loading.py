"""Workers that are slow to load, or cannot: the run says so, and goes on with those that it has."""

import pty
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstone.core.errors import UnverifiedError
from torchstone.reports import progress
from torchstone.runner.headcount import Headcount
from torchstone.runner.last_words import last_words

RUN = "run --backend cpu --profile none --case 'ops/cosh/{float16,float32,float64}/typical'"
#: The first loads succeed. `cosh` waits until one has failed and gone, and in float16 does as it is told.
SCARCE = """
    def take(name):
        try:
            os.close(os.open(name, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return False
        return True

    if not any(take(f"seat{{n}}") for n in range({seats})):
        if take("first-refused"):
            os.symlink(f"/proc/{{os.getpid()}}", "refused")  # it dangles once the supervisor has noticed
        {refusal}

    @kernel("cosh")
    def cosh(x):
        if x.dtype == torch.float16:
            {in_float16}
        while {waits} and (os.path.exists("refused") or not os.path.lexists("refused")):
            time.sleep(0.05)
        return true_cosh(x).to(x.dtype)
"""
BUSY = "raise RuntimeError('the device is taken')"


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("torchstone.runner.headcount.PAUSES", (0,))


def test_the_run_goes_on_with_the_workers_that_load(torchstone):
    backend = SCARCE.format(seats=1, refusal=BUSY, in_float16="pass", waits=True)
    run = torchstone(f"{RUN} -n 2 --timeout 600", backend=backend)
    assert (run.status, run.results["counts"]["passed"]) == (0, 3)
    assert run.stderr.count("Going on with 1 of 2 workers") == run.stderr.count("the device is taken") == 1


def test_and_when_a_replacement_dies_as_it_loads(torchstone):
    crash = "while not os.path.exists('seat1'): pass\n            os.abort()"
    backend = SCARCE.format(seats=2, refusal="os.abort()", in_float16=crash, waits=True)
    run = torchstone(f"{RUN} -n 2 --timeout 600 --no-shrink", backend=backend)
    assert [case["outcome"] for case in run.cases.values()] == ["crashed", "passed", "passed"]
    assert "Going on with 1 of 2 workers" in run.stderr


@pytest.mark.parametrize("is_waived", [False, True])
def test_when_no_worker_is_left_what_was_found_is_reported(torchstone, is_waived):
    backend = SCARCE.format(seats=1, refusal=BUSY, in_float16="os.abort()", waits=False)
    waivers = 'waivers = [{ids = ["ops/cosh/float16/typical:*"], symptoms = ["crashed"], reason = "x"}]'
    run = torchstone(f"{RUN} -n 1", backend=backend, profile=waivers if is_waived else "")
    expected = (3, "incomplete", 3) if is_waived else (1, "not-conformant", 2)
    assert (run.status, run.results["verdict"], run.results["not_run"]) == expected
    assert "Given up: no worker is left, and a new one cannot start" in run.stdout


def test_workers_that_were_in_each_others_way_get_a_try_alone():
    headcount = Headcount(2)
    headcount.refused("out of memory", others=1)
    headcount.refused("out of memory", others=0)
    assert headcount.limit == 1
    with pytest.raises(UnverifiedError, match="alone"):
        headcount.refused("alone", others=0)


def test_a_hang_while_loading_is_told_and_ends_with_the_backends_frame(torchstone, monkeypatch):
    monkeypatch.setattr("torchstone.runner.supervisor.LEAST_START_SECONDS", 0)
    monkeypatch.setattr(progress, "SLOW_IN_LOG", 0)
    backend = """
        import threading

        def connect(depth):
            connect(depth - 1) if depth else threading.Event().wait()

        print("asking for a licence", flush=True)
        connect(30)
    """
    run = torchstone(f"{RUN} -n 1 --timeout 5", backend=backend)
    waiting, _, error = run.stderr.partition("torchstone: ")
    assert (run.status, "waiting up to 5 s for backend cpu (planted) to load" in waiting) == (3, True)
    assert all(words in error for words in ("asking for a licence", "in wait", "in connect", "in <module>"))
    assert "importlib" not in error


@given(
    st.lists(
        st.sampled_from(["text", "x" * 999, "Fatal Python error: Aborted", '  File "a.py", line 1 in f'])
    )
)
def test_last_words_are_few_and_short(lines):
    words = last_words("\n".join(lines * 9))
    assert len(words) <= 23
    assert all(len(line) <= 300 for line in words)


def test_a_long_case_is_named_in_a_log_while_it_runs(torchstone, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SLOW_IN_LOG", 0.3)
    backend = """
        @kernel("cosh")
        def cosh(x):
            while "running ops/cosh/float32/typical:" not in open("stderr").read():
                time.sleep(0.05)
            return true_cosh(x).to(x.dtype)
    """
    assert torchstone(f"{RUN} -n 1 --dtype float32", backend=backend).status == 0


def test_and_on_a_terminal_as_plain_text(monkeypatch):
    ours, theirs = pty.openpty()
    for name in ("CI", "NIX_LOG_FD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(progress, "_BAR_SECONDS", 0)
    with open(ours, "rb", buffering=0) as screen, open(theirs, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        with progress.ProgressReport(3):
            progress.pulse("running a[/b]", time.monotonic() - 100)
        print("end", file=terminal, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += screen.read(4096)
    assert b"running a[/b] (1" in shown


def test_after_a_fresh_start_the_others_follow_the_first_that_loads():
    headcount = Headcount(4)
    headcount.refused("forked too late", others=1)
    headcount.try_one()
    assert headcount.limit == 1
    headcount.loaded()
    assert headcount.limit == 4
