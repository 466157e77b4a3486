"""The plugin for users' own tests. Each session runs in a fork, since it may register a device."""

import os

import pytest
from faults.isolation import in_fork

pytest_plugins = ["pytester"]

CACHE = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
SIM = ("--backend-module", "torchstone.sim", "--backend", "cpu", "--backend", "sim")
PRELUDE = "import pytest, torch\nfrom torchstone import testing\n"
ADD = """
def test_add(device):
    x = torch.ones(3, device=device)
    assert x.device == device and (x + x).tolist() == [2, 2, 2]
"""


@pytest.fixture
def session(pytester, monkeypatch):
    """Gives the exit status, each test's outcome, and the text of all errors."""
    monkeypatch.setenv("TORCHSTONE_LOCK_DIR", str(pytester.path))
    for name in ("TORCHSTONE_TARGETS", "TORCHSTONE_BACKEND_MODULES"):
        monkeypatch.delenv(name, raising=False)
    # pytester moves the home directory, and with it the compiled device.
    monkeypatch.setenv("XDG_CACHE_HOME", CACHE)

    def session(source, *options, load=("-p", "torchstone.plugin"), **variables):
        def run():
            os.environ.update(variables)
            pytester.makepyfile(PRELUDE + source)
            done = pytester.inline_run(*load, "--strict-markers", *options)
            if not hasattr(done, "getreports"):  # the session never started
                yield int(done.ret), {}, ""
                return
            outcomes = {
                report.head_line: "xfailed" if hasattr(report, "wasxfail") else report.outcome
                for report in done.getreports("pytest_runtest_logreport")
                if report.when == "call" or not report.passed
            }
            yield int(done.ret), outcomes, "\n".join(report.longreprtext for report in done.getfailures())

        return in_fork(run)[0]

    return session


def test_the_default_target_is_the_cpu(session):
    assert session(ADD) == (0, {"test_add[cpu]": "passed"}, "")


def test_it_is_opt_in(session, pytester):
    assert "fixture 'device' not found" in session(ADD, load=())[2]
    pytester.makeconftest('pytest_plugins = ["torchstone.plugin"]')
    assert session(ADD, *SIM, load=())[1] == {"test_add[cpu]": "passed", "test_add[sim]": "passed"}


def test_targets_come_from_the_environment_unless_there_are_options(session):
    variables = {"TORCHSTONE_TARGETS": "sim:1; cpu,cpu", "TORCHSTONE_BACKEND_MODULES": "torchstone.sim"}
    assert session(ADD, **variables)[1] == {"test_add[sim:1]": "passed", "test_add[cpu]": "passed"}
    assert session(ADD, "--backend=sim", **variables)[1] == {"test_add[sim]": "passed"}


@pytest.mark.parametrize(
    ("expression", "selected"),
    [
        ("gpu", {"test_add[sim]", "test_marked[sim]", "test_bare", "test_named[sim]"}),
        ("not gpu", {"test_add[cpu]", "test_own[text]"}),
    ],
)
def test_marks_select(session, expression, selected):
    source = """
@pytest.mark.gpu
def test_marked(device): pass

@pytest.mark.gpu
def test_bare(): pass

@pytest.mark.targets("sim", "cuda")
def test_named(device): pass

@pytest.mark.parametrize("device", ["text"])
def test_own(device): pass
"""
    assert session(ADD + source, *SIM, "-m", expression) == (0, dict.fromkeys(selected, "passed"), "")


def test_an_expected_failure_is_strict_and_for_its_target_alone(session):
    source = """
@pytest.mark.xfail_on("sim", reason="known")
def test_broken(device): assert device.type == "cpu"

@pytest.mark.xfail_on("sim", reason="known")
def test_mended(device): pass

@pytest.mark.xfail_on("sim:1", reason="known", raises=KeyError)
def test_otherwise(device): assert device.type == "cpu"
"""
    _, outcomes, _ = session(source, *SIM[:-1], "sim:1")
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "passed"} == {
        "test_broken[sim:1]": "xfailed",
        "test_mended[sim:1]": "failed",
        "test_otherwise[sim:1]": "failed",
    }


@pytest.mark.parametrize(("target", "cause"), [("cuda:99", "is unavailable"), ("npu", "--backend-module")])
def test_an_absent_target_fails_through_every_skip_and_xfail(session, target, cause):
    source = f"""
@pytest.mark.xfail
def test_expected(device): assert False

@pytest.mark.gpu
@pytest.mark.skipif(not testing.has_device("{target}"), reason="none")
def test_skipped(): pass
"""
    options = ("--backend", "cpu", "--backend", target)
    status, outcomes, errors = session(ADD + source, *options)
    assert (status, cause in errors) == (1, True)
    assert outcomes == {
        "test_add[cpu]": "passed",
        "test_expected[cpu]": "xfailed",
        **dict.fromkeys([f"test_add[{target}]", f"test_expected[{target}]", "test_skipped"], "failed"),
    }
    assert session(ADD + source, *options, "-m", "not gpu")[0] == 0


def test_probes_and_the_lock_on_a_device(session):
    source = """
def test_probes(device, monkeypatch):
    assert testing.has_gpu() and testing.has_several_gpus() and testing.has_device("sim:1")
    assert not (testing.has_device("sim:2") or testing.has_xpu() or testing.has_rocm())
    assert testing.run_with_gpu_lock(lambda n: torch.ones(n, device=device).sum().item(), 3) == 3

    monkeypatch.setattr(torch.sim, "is_available", lambda: 1 / 0)
    assert testing.has_device("sim:1")  # remembered
    with pytest.raises(Exception, match="ZeroDivisionError"):
        testing.has_device("sim:0")
"""
    assert session(source, *SIM[:2], "--backend=sim") == (0, {"test_probes[sim]": "passed"}, "")


@pytest.mark.parametrize("option", ["--backend=", "--backend-module=no_such_module"])
def test_a_bad_option_is_a_usage_error(session, option):
    assert session(ADD, option)[:2] == (pytest.ExitCode.USAGE_ERROR, {})


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ('xfail_on("cuda")', "needs reason="),
        ('xfail_on("cuda", reason="x", strict=False)', "only raises="),
        ('targets(["cuda"])', "takes names of targets"),
        ('parametrize("device", ["cuda"], indirect=True)', "with the mark `targets`"),
    ],
)
def test_a_bad_mark_is_an_error(session, mark, message):
    status, _, errors = session(f"@pytest.mark.{mark}" + ADD)
    assert (status != 0, message in errors) == (True, True)
