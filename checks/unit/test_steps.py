"""checks/steps.sh, on steps made for the purpose."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

SCRIPT = """
set -euo pipefail
source "$STEPS"
cd "$HERE"
step_good() { echo "good is out"; echo "good is on stderr" >&2; }
step_bad() { false; echo "went on"; }
step_killed() { kill -KILL $BASHPID; }
# Neither of these can end unless the other runs beside it.
step_ask() { echo "ask 1"; echo >there; read -r <back; echo "ask 2"; }
step_answer() { echo "answer 1"; read -r <there; echo >back; echo "answer 2"; }
step_endless() { echo "so far"; sh -c 'exec 4>there; exec sleep 1000' | cat; }
step_endless_too() { sh -c 'exec 4>back; exec sleep 1000' | cat; }
choose_steps "good ask answer" "bad" "${@:2}"
run_steps "$1"
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPS", str(Path(__file__).parents[1] / "steps.sh"))
    monkeypatch.setenv("HERE", str(tmp_path))
    subprocess.run(["mkfifo", "there", "back"], cwd=tmp_path, check=True)
    # A background job inherits SIGINT as ignored.
    command = ["env", "--default-signal=INT", "bash", "-c", SCRIPT, "run"]
    return lambda line: subprocess.Popen(
        [*command, *line.split()], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process):
    output, _ = process.communicate(timeout=600)
    return process.returncode, dict(re.findall(r"^(\w+) +(ok|FAILED)", output, re.M)), output


def test_steps_run_side_by_side_and_their_output_does_not_mix(start):
    status, table, output = finish(start("2"))
    assert (status, table) == (0, {"good": "ok", "ask": "ok", "answer": "ok"})
    for text in ("== good\ngood is out\ngood is on stderr\n", "ask 1\nask 2\n", "answer 1\nanswer 2\n"):
        assert text in output


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("step", ["bad", "killed"])
def test_a_step_ends_at_its_first_failure_and_fails_the_run_but_the_others_go_on(start, jobs, step):
    status, table, output = finish(start(f"{jobs} {step} good"))
    assert (status, table, "went on" in output) == (1, {step: "FAILED", "good": "ok"}, False)


def test_an_unknown_step_is_refused_before_any_runs(start):
    status, table, output = finish(start("2 good god"))
    assert (status, table, "steps: good ask answer; only if named: bad" in output) == (2, {}, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_all_that_the_steps_started(start, tmp_path, number):
    process = start("2 endless endless_too good")
    with open(tmp_path / "there") as one, open(tmp_path / "back") as other:
        process.send_signal(number)
        status, _, output = finish(process)
        assert one.read() == other.read() == ""  # they end when their writers do
    assert (status, "== endless, stopped\nso far\n" in output, "good" in output) == (
        128 + number,
        True,
        False,
    )
