"""Torchstone leaves its caller's input alone, and a closed or full output costs no results."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from torchstone.cli import main
from torchstone.cli.streams import forgiving

RUN = "run --backend cpu --profile none --case 'ops/cosh/{float32,float64}/typical' -n 1 --no-shrink"
STORED = str(Path(__file__).parents[1] / "stored" / "results-1.json")


def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return writing


def full_disk():
    return os.open("/dev/full", os.O_WRONLY)


def test_a_backend_finds_standard_input_empty(torchstone):
    reading, writing = os.pipe()
    os.write(writing, b"the rest of the script")
    os.close(writing)
    torchstone.before = lambda: os.dup2(reading, 0)
    backend = """
        assert not os.read(0, 3)

        @kernel("cosh")
        def cosh(x):
            os.system("cat")
            return true_cosh(x).to(x.dtype)
    """
    assert torchstone(RUN, backend=backend).status == 0
    assert os.read(reading, 100) == b"the rest of the script"
    os.close(reading)


@pytest.mark.parametrize(
    ("output", "backend", "status"),
    [(closed_pipe, "", 0), (closed_pipe, 'kernel("cosh")(torch.clone)', 1), (full_disk, "", 70)],
)
def test_a_run_that_nobody_hears_has_all_its_results(torchstone, monkeypatch, output, backend, status):
    def unheard(arguments):
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output(), stream.fileno())
        return main(arguments)

    monkeypatch.setattr("torchstone.cli.main", unheard)
    run = torchstone(RUN, backend=backend)
    assert (run.status, len(run.cases), run.results["not_run"]) == (status, 2, 0)


@pytest.mark.parametrize(
    ("arguments", "if_closed", "if_full"),
    [
        (["schema", "results"], 141, 70),
        (["baseline", STORED], 141, 70),
        (["report", STORED], 1, 1),
        (["diff", STORED, STORED], 0, 70),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else None,
)
def test_no_verdict_is_lost_and_no_cut_output_is_called_whole(
    capsys, monkeypatch, arguments, if_closed, if_full
):
    for output, status in ((closed_pipe, if_closed), (full_disk, if_full)):
        with open(output(), "w") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            assert main(arguments) == status
        assert ("No space left" in capsys.readouterr().err) == (output is full_disk)


def test_a_command_may_start_with_every_stream_closed():
    line = '"$0" -m torchstone report missing <&- >&- 2>&-'
    done = subprocess.run(["sh", "-c", line, sys.executable], cwd=Path(__file__).parents[3] / "python")
    assert done.returncode == 2


def test_a_non_blocking_pipe_that_is_full_for_now_gets_everything(monkeypatch):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    received = []
    with open(reading) as source:
        reader = threading.Thread(target=lambda: received.append(source.read()))
        reader.start()
        with open(writing, "w") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            with forgiving("stdout"):
                print("x" * 2**20, end="")
        reader.join()
    assert received == ["x" * 2**20]
