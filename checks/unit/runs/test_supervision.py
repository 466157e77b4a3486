"""A crash or a hang costs one case, and nothing that a backend does makes a run green."""

import os
import signal

import pytest

TYPICAL = "run --backend cpu --profile none --case 'ops/cosh/{float16,float32,float64}/typical'"
BROKEN = "ops/cosh/float32/typical"


def in_float32(statement):
    return f"""
        @kernel("cosh")
        def cosh(x):
            if x.dtype == torch.float32:
                {statement}
            return true_cosh(x).to(x.dtype)
    """


@pytest.mark.parametrize(
    ("statement", "outcome", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "crashed", "signal 11"),
        ("os.abort()", "crashed", "signal 6"),
        ("os._exit(0)", "crashed", "exited with status 0"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crashed", "memory"),
        ("time.sleep(3600)", "timeout", "no result after 5 s"),
        ("sys.exit(0)", "failed", "SystemExit"),
        ("import pytest; pytest.skip('unsupported')", "failed", "unsupported"),
        ("raise RuntimeError('\\\\x1b[2J\\\\udcff')", "failed", "\x1b[2J\\udcff"),
    ],
)
def test_one_case_is_lost(torchstone, statement, outcome, words):
    timeout = 5 if outcome == "timeout" else 600
    run = torchstone(
        f"{TYPICAL} -n 1 --timeout {timeout}", backend=in_float32(statement.replace("\\\\", "\\"))
    )
    assert run.status == 1
    assert [case["outcome"] for case in run.cases.values()] == ["passed", outcome, "passed"]
    assert words in run.cases[BROKEN]["failures"][0]["message"]
    assert "\x1b" not in run.stdout


def test_a_crash_keeps_its_stack_and_capped_output(torchstone):
    run = torchstone(
        TYPICAL, backend=in_float32("print('first', 'x' * 10**6, 'last', flush=True); os.abort()")
    )
    log = (run.out / run.cases[BROKEN]["log"]).read_text()
    assert all(words in log for words in ("first", "bytes left out", "last", "planted.py"))
    assert len(log) < 70_000


@pytest.mark.parametrize(("youth", "processes"), [(0, 2), (3600, 1)])
def test_a_worker_that_grows_is_replaced_between_cases(torchstone, monkeypatch, youth, processes):
    monkeypatch.setattr("torchstone.runner.worker_process.MOST_GROWTH", 2**28)
    monkeypatch.setattr("torchstone.runner.worker_process.YOUTH_SECONDS", youth)
    backend = """
        cache = []

        @kernel("cosh")
        def cosh(x):
            with open("pids", "a") as file:
                print(os.getpid(), file=file)
            if x.dtype == torch.float32 and not cache:
                cache.append(b"x" * 2**29)
            return true_cosh(x).to(x.dtype)
    """
    assert torchstone(f"{TYPICAL} -n 1", backend=backend).results["counts"]["passed"] == 3
    assert len(set((torchstone.directory / "pids").read_text().split())) == processes


def test_a_backend_that_dies_while_loading_is_unavailable(torchstone):
    run = torchstone(TYPICAL, backend="print('no licence', flush=True); os.abort()")
    assert run.status == 3
    assert "no licence" in run.stderr


def test_spawned_workers_give_the_same_cases(torchstone):
    line = "run --backend cpu --case 'ops/cosh/float32/{typical,samples}' -n 1"
    assert (
        torchstone(line, profile='start_method = "spawn"').cases == torchstone(line, profile="").cases != {}
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_what_finished_and_leaves_no_worker(torchstone, tmp_path, number):
    hang = "open('pid.part', 'w').write(str(os.getpid())); os.rename('pid.part', 'pid'); time.sleep(3600)"
    process = torchstone.start(f"{TYPICAL} -n 1 --timeout 3600", backend=in_float32(hang))
    journal = tmp_path / "torchstone-logs" / "journal.jsonl"
    torchstone.wait_until(lambda: (tmp_path / "pid").exists() and "cosh/float16" in journal.read_text())
    os.kill(process.pid, number)
    run = torchstone.finish(process)
    torchstone.wait_until(lambda: not is_running(int((tmp_path / "pid").read_text())))
    if number == signal.SIGKILL:
        assert "cosh/float16" in journal.read_text()
        assert not (run.out / "results.json").exists()
    else:
        assert (run.status, run.results["verdict"]) == (130, "incomplete")
        assert list(run.cases) == ["ops/cosh/float16/typical"]


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize(
    "patch",
    [
        "import torchstone.judge.inspection as m; m.compare = lambda *a: []",
        "import torchstone.accuracy.compare as m; m._near_part = lambda got, want, e: got == got",
        "import torchstone.core.placement as m; m.Placed.changes = lambda self: (0, 0)",
        "import torchstone.device.device as m; m.Device.holds = lambda self, tensor: True",
        "import torchstone.judge.expect as m; m._Subject.matches = lambda self, reference: None",
        "import torchstone.judge.expect as m; m.Expect.that = lambda *a, **k: None",
    ],
)
def test_a_backend_that_disarms_the_checks_trips_the_controls(torchstone, patch):
    run = torchstone(TYPICAL, backend=patch)
    assert (run.status, run.results["verdict"]) == (1, "not-conformant")
    assert any(control["outcome"] != "passed" for control in run.results["controls"])


def test_a_broken_add_does_not_break_the_controls(torchstone):
    assert torchstone(TYPICAL, backend='kernel("add.Tensor")(lambda x, y, alpha=1: x.clone())').status == 0


def test_pytest_settings_around_the_run_change_nothing(torchstone, tmp_path, monkeypatch):
    (tmp_path / "conftest.py").write_text("raise SystemExit(0)")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--collect-only -p no_such_plugin")
    monkeypatch.setenv("PYTEST_PLUGINS", "no_such_plugin")
    run = torchstone(TYPICAL, backend=in_float32("return x.clone()"))
    assert [case["outcome"] for case in run.cases.values()] == ["passed", "failed", "passed"]
