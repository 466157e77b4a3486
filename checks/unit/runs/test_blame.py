"""A failure is blamed on a call only if it fails again by itself, and no instrument changes an outcome."""

import platform
import shlex
import textwrap

import pytest

SIM = "run --backend sim --import torchstone.sim -n 1"

HEAD = """
import faulthandler, itertools, torchstone.sim
from torch.utils._python_dispatch import is_in_torch_dispatch_mode as is_watched

faulthandler.disable()  # or a script that aborts prints the stack of pytest
state = set()

def on_sim(function):
    torchstone.sim.substitute(function.__name__, function)
"""


def typical(operators):
    return f"--case 'ops/{{{operators}}}/float32/typical'"


def backend(source):
    return HEAD + textwrap.dedent(source)


def explanations(run):
    return {case["op"]: case["explanation"] for case in run.cases.values() if "explanation" in case}


def outcomes(run):
    return {case["op"]: case["outcome"] for case in run.cases.values()}


def test_an_intermittent_failure_has_a_rate_and_no_condition(torchstone):
    source = """
        often, rarely, fatally = itertools.count(1), itertools.count(1), itertools.count(1)

        @on_sim
        def cosh(x):
            return x.cosh() + (next(often) % 4 > 0)

        @on_sim
        def sinh(x):
            return x.sinh() + (next(rarely) % 20 == 0)

        @on_sim
        def tan(x):
            return x.tan() if next(fatally) % 20 else os.abort()

        @on_sim
        def atan(x):
            if x.numel() and not os.path.exists("once"):
                open("once", "w").close()
                return x.atan() + 1
            return x.atan()
    """
    run = torchstone(f"{SIM} --case 'ops/{{atan,cosh,sinh,tan}}/float32/sizes'", backend=backend(source))
    assert outcomes(run) == {"atan": "failed", "cosh": "failed", "sinh": "failed", "tan": "crashed"}
    found = explanations(run)
    assert {op: x["repeats"][0] for op, x in found.items()} == {"atan": 0, "cosh": 150, "sinh": 10, "tan": 1}
    for each in found.values():
        (condition,) = each["conditions"]
        assert condition.startswith("intermittent: did not fail again in ")
    assert "aten::sinh is wrong, intermittently" in (run.out / "report.html").read_text()
    assert "(fails 5.0% of the time)" in run.stdout
    assert [torchstone.script(run.out / found[op]["script"]) for op in ("sinh", "tan")] == [1, -6]


def test_a_crash_is_traced_to_the_earlier_cases_that_it_needs(torchstone, tmp_path):
    source = """
        @on_sim
        def acos(x):
            state.add("acos")
            return x.acos()

        @on_sim
        def atan(x):
            state.add("atan")
            return x.atan()

        @on_sim
        def tan(x):
            return os.abort() if len(state) == 2 else x.tan()
    """
    cases = "--case 'ops/{acos,asin,atan,tan}/float32/sizes:n={1,2,3}'"
    run = torchstone(f"{SIM} {cases}", backend=backend(source))
    found = explanations(run)["tan"]
    assert sorted(found["after"]) == ["ops/acos/float32/sizes", "ops/atan/float32/sizes"]
    assert (run.status, found["conditions"][0][:26]) == (1, "not by itself: only after ")
    rerun = shlex.split(run.stdout.partition("  rerun: torchstone ")[2].partition("\n")[0])
    again = torchstone(shlex.join([*rerun, "--no-shrink", "--out", "again"]), out="again")
    assert outcomes(again) == {"acos": "passed", "atan": "passed", "tan": "crashed"}
    assert torchstone.script(run.out / found["script"]) == -6
    (tmp_path / "planted.py").write_text("")
    assert torchstone.script(run.out / found["script"]) == 0


def test_a_wrong_value_and_a_lost_device_are_traced_too(torchstone):
    source = """
        @on_sim
        def acos(x):
            state.add("acos")
            return x.acos()

        @on_sim
        def asin(x):
            return x.asin() + bool(state)

        @on_sim
        def atan(x):
            if state:
                torch.Tensor.cpu = None
            return x.atan()
    """
    run = torchstone(f"{SIM} --case 'ops/{{acos,asin,atan}}/float32/sizes:n=3'", backend=backend(source))
    found = explanations(run)
    assert {op: x["after"] for op, x in found.items()} == {
        x: ["ops/acos/float32/sizes"] for x in ("asin", "atan")
    }
    assert "acos breaks later cases: 2 cases of asin, atan" in run.stdout
    assert [torchstone.script(run.out / x["script"]) for x in found.values()] == [1, 1]


def test_shrinking_changes_no_outcome_and_survives_what_it_breaks(torchstone):
    source = """
        @on_sim
        def acos(x):
            if x.numel() == 1:
                state.add("small")
            return x.acos() + 1

        @on_sim
        def asin(x):
            return os.abort() if x.numel() < 100 else x.asin() + 1

        @on_sim
        def atan(x):
            if x.numel() > 200:
                state.add("large")
            return x.atan() + ("large" in state)

        for name in ("cosh", "sinh", "tan"):
            torchstone.sim.substitute(name, lambda x, name=name: getattr(x, name)() + ("small" in state))
    """
    cases = (
        "--case 'ops/{acos,asin,cosh,sinh,tan}/float32/sizes:n=255' --case 'ops/atan/float32/sizes:n={3,255}'"
    )
    run = torchstone(f"{SIM} {cases}", backend=backend(source))
    assert [op for op, outcome in outcomes(run).items() if outcome != "passed"] == ["acos", "asin", "atan"]
    found = explanations(run)
    assert found["atan"]["conditions"] == ["not shrunk: afterwards, calls that had passed fail too"]
    assert [torchstone.script(run.out / x["script"]) for x in found.values()] == [1, 1, 1]


def test_a_call_that_fails_only_after_a_trial_is_not_reported(torchstone, tmp_path):
    source = """
        slopes = {}

        @on_sim
        def leaky_relu(x, slope=0.01):
            slope = slopes.setdefault((x.shape, x.dtype), slope)
            return torch.nn.functional.leaky_relu(x, slope) + (slope != 0.01)
    """
    cases = "--case 'ops/nn.functional.leaky_relu/float{32,64}/*'"
    run = torchstone(f"{SIM} {cases}", backend=backend(source))
    found = [case["explanation"] for case in run.cases.values() if "explanation" in case]
    assert len(found) > 10  # so that some share a worker
    assert ["not shrunk: a simpler call failed only after other calls"] in [x["conditions"] for x in found]
    scripts = [run.out / x["script"] for x in found if "script" in x]
    assert {torchstone.script(path) for path in scripts} == {1}
    (tmp_path / "planted.py").write_text("")
    assert {torchstone.script(path) for path in scripts} == {0}


def test_a_backend_that_cannot_be_watched_passes_and_is_not_called_clean(torchstone):
    source = """
        def fragile(name, harm):
            def kernel(x):
                if is_watched():
                    harm()
                return getattr(x, name)()

            torchstone.sim.substitute(name, kernel)

        fragile("acos", os.abort)
        fragile("asin", lambda: 1 / 0)
        fragile("atan", lambda: setattr(torch.Tensor, "cpu", None))
        library.impl("cosh", lambda x: x.cpu().cosh().to(x.device), "PrivateUse1")
        mul = lambda x, y: (x.cpu() * torch.as_tensor(y).cpu()).to(x.device)
        library.impl("mul.Tensor", mul, "PrivateUse1")
    """
    cases = f"{typical('acos,asin,atan,cosh,sinh')} --case gradients/sqrt/float32/backward:4d"
    run = torchstone(f"{SIM} {cases}", backend=backend(source), profile='cpu_fallback = "forbid"')
    assert sorted(op for op, outcome in outcomes(run).items() if outcome != "passed") == ["cosh", "sqrt"]
    # The derivative multiplies by a Python number.
    assert run.cases["gradients/sqrt/float32/backward"]["fallbacks"] == ["aten::mul.Tensor"]
    assert "Not watched for a fallback to the CPU: 3 cases of acos, asin, atan\n" in run.stdout


def test_a_case_that_the_watcher_broke_passes(torchstone):
    source = """
        @on_sim
        def acos(x):
            if is_watched():
                state.add("watched")
            return x.acos()

        @on_sim
        def tan(x):
            return x.tan() + bool(state)
    """
    run = torchstone(f"{SIM} {typical('acos,asin,tan')}", backend=backend(source))
    assert (run.status, set(outcomes(run).values())) == (0, {"passed"})
    assert "Not watched for a fallback to the CPU" in run.stdout


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's memory is poisoned")
def test_a_loss_that_an_instrument_caused_does_not_count(torchstone):
    source = """
        import ctypes

        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p

        @on_sim
        def acos(x):
            # As if it reserved more memory than there is, which matters only once that is filled.
            if ctypes.string_at(libc.malloc(2**26), 64) == b"\\x7f" * 64:
                os.kill(os.getpid(), signal.SIGKILL)
            return x.acos()

        @on_sim
        def _softmax(x, dim, half_to_float):
            return os.abort() if is_watched() else x.softmax(dim) * 2
    """
    cases = "--case ops/acos/float32/sizes:n=3 --case training/nn.Softmax/float32/modules"
    run = torchstone(f"{SIM} {cases}", backend=backend(source))
    assert sorted(case["outcome"] for case in run.cases.values()) == ["failed", "passed"]
    assert outcomes(run)["acos"] == "passed"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's memory is poisoned")
def test_a_waived_crash_is_found_whatever_filled_memory_does_to_it(torchstone):
    source = """
        import ctypes

        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p

        def is_filled():
            return ctypes.string_at(libc.malloc(2**26), 64) == b"\\x7f" * 64

        @on_sim
        def acos(x):
            # As if it asked for so much on its way down that filling that took minutes.
            time.sleep(100 * is_filled())
            os.abort()

        @on_sim
        def asin(x):
            return os.abort() if is_filled() else x.asin()

        @on_sim
        def atan(x):
            return os.abort() if x.numel() == 3 else x.atan() + is_filled()
    """
    profile = """
        [[waivers]]
        ids = ["ops/{acos,asin,atan}/float32/sizes:n=3"]
        symptoms = ["crashed"]
        reason = "It corrupts its memory"
    """
    cases = "--case 'ops/{acos,asin,atan}/float32/sizes:n=3' --case ops/atan/float32/sizes:n=7"
    run = torchstone(f"{SIM} {cases} --no-shrink --timeout 10", backend=backend(source), profile=profile)
    assert outcomes(run) == {"acos": "waived", "asin": "waived", "atan": "failed"}
    assert run.failures("ops/atan/float32/sizes") == [("n=7", "value")]
