"""What a backend leaves changed in its process reaches no oracle and no later case, and is named."""

import platform

import pytest

SIM = "run --backend sim --import torchstone.sim -n 1"
on_x86_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="it has that system's constants"
)


def outcomes(run):
    return {case_id: case["outcome"] for case_id, case in run.cases.items()}


def test_set_up_at_import_is_named_and_hides_no_wrong_gradient(torchstone):
    backend = """
        import warnings, numpy as np, torchstone.sim

        def sinh(x):
            assert os.path.exists("kernels.bin") and not torch.backends.mkldnn.enabled
            assert np.geterr()["under"] == "raise"
            return x.sinh()

        torchstone.sim.substitute("sinh", sinh)
        torchstone.sim.substitute("sigmoid_backward", lambda incoming, result: incoming * result)
        os.makedirs("own", exist_ok=True), os.chdir("own"), open("kernels.bin", "w").close()
        torch.backends.mkldnn.enabled = False
        torch.set_float32_matmul_precision("medium")
        torch.set_default_dtype(torch.float64)
        torch.set_autocast_enabled("sim", True)
        torch.set_deterministic_debug_mode("error")
        torch.set_anomaly_enabled(True)
        (guard := torch.inference_mode()).__enter__()
        torch.set_default_device("sim")
        np.seterr(all="raise")
        warnings.simplefilter("error")
    """
    cases = "--case 'ops/{mm,sinh,cos}/{float32,int32}/typical' --case gradients/sigmoid/float32/backward"
    run = torchstone(f"{SIM} {cases}", backend=backend)
    wrong = run.cases["gradients/sigmoid/float32/backward"]
    assert [x for x in run.cases.values() if x["outcome"] != "passed"] == [wrong]
    assert {failure["symptom"] for failure in wrong["failures"]} == {"value"}
    named = run.results["environment"]["left_at_import"]
    assert f"Left changed by the backend's import: {named}" in run.stdout
    for words in (
        "working directory", "mkldnn.enabled is False", "precision is bf16", "dtype is torch.float64",
        "autocast is on", "deterministic", "anomaly", "inference mode is on", "device is sim", "NumPy",
        "warnings raise",
    ):  # fmt: skip
        assert words in named
    assert "inference_mode(False)" in (run.out / wrong["explanation"]["script"]).read_text()


LEAKS = {
    "acos": ("torch.set_grad_enabled(False)", "grad mode is off"),
    "asin": ("kept.append(torch.inference_mode()) or kept[-1].__enter__()", "inference mode is on"),
    "atan": ("torch.set_default_dtype(torch.float16)", "the default dtype is torch.float16"),
    "ceil": ("torch.set_default_device('meta')", "the default device is meta"),
    "cos": ("torch.set_autocast_enabled('cpu', True)", "autocast is on"),
    "cosh": ("torch.set_deterministic_debug_mode('warn')", "use_deterministic_algorithms is on"),
    "erf": ("os.chdir('/')", "the working directory is changed"),
    "exp": (
        "setattr(torch.backends.cuda.matmul, 'allow_tf32', True)",
        "the float32 matmul precision is tf32",
    ),
    "floor": (
        "torch.overrides.BaseTorchFunctionMode().__enter__()",
        "a torch function mode or dispatch mode is on",
    ),
    "log": (
        "torch.set_flush_denormal(True)",
        "subnormal results and operands are taken as zero (flush_to_zero)",
    ),
    "neg": ("torch.set_anomaly_enabled(True)", "anomaly detection is on"),
    "sin": ("np.seterr(all='raise')", "NumPy's error state is changed"),
}


def test_a_kernel_that_leaves_a_setting_changed_fails_its_own_case_alone(torchstone):
    backend = "import numpy as np, torchstone.sim\nkept = []\n" + "".join(
        f"torchstone.sim.substitute('{op}', lambda x: (x.{op}(), {leak})[0])\n"
        for op, (leak, _) in LEAKS.items()
    )
    # PyTorch itself undoes what a Python kernel does to autocast.
    backend += f"torch.cos = lambda x: (x.cos(), {LEAKS['cos'][0]})[0]"
    later = ["ops/tan/float32/values", "ops/tan/int32/typical", "training/nn.Linear/float32/modules"]
    cases = [f"ops/{op}/float32/typical" for op in LEAKS] + later
    run = torchstone(f"{SIM} --case {' --case '.join(cases)}", backend=backend)
    details = (run.out / "details.txt").read_text()
    for op, (_, text) in LEAKS.items():
        case = run.cases[f"ops/{op}/float32/typical"]
        assert (case.get("left_changed"), text in details) == ([text], True), case
        assert {x["symptom"] for x in case.get("failures", [])} == (
            set() if op == "sin" else {"process-state"}
        )
    assert [(run.cases[x]["outcome"], run.cases[x].get("left_changed")) for x in later] == [
        ("passed", None)
    ] * 3


def test_flushing_from_import_on_fails_until_it_is_declared(torchstone):
    line, backend = f"{SIM} --case 'ops/{{mul,sqrt}}/float32/values'", "torch.set_flush_denormal(True)"
    run = torchstone(line, backend=backend, profile="")
    assert (set(outcomes(run).values()), "flush_to_zero" in run.stdout) == ({"failed"}, True)
    assert "value" in dict(run.failures("ops/mul/float32/values")).values()
    assert torchstone(line, backend=backend, profile="numerics.flush_to_zero = true").status == 0


@on_x86_linux
def test_a_rounding_mode_holds_for_kernels_in_every_thread_and_for_no_oracle(torchstone):
    backend = """
        import ctypes, torchstone.sim
        libc = ctypes.CDLL(None)

        def backward(incoming, result):
            assert libc.fegetround() == 0x800
            return incoming * result * (1 - result)

        def leaky(incoming, x, threshold):
            libc.fesetround(0x400)
            return incoming * (x > threshold)

        torchstone.sim.substitute("sigmoid_backward", backward)
        torchstone.sim.substitute("threshold_backward", leaky)
        libc.fesetround(0x800)
    """
    cases = "--case ops/mul/float64/typical --case 'gradients/{nn.functional.relu,sigmoid}/float32/backward'"
    run = torchstone(f"{SIM} {cases}", backend=backend, profile="numerics.flush_to_zero = true")
    assert run.results["environment"]["left_at_import"] == "rounding is upward"
    assert set(dict(run.failures("ops/mul/float64/typical")).values()) == {"value"}
    assert run.cases["gradients/nn.functional.relu/float32/backward"]["left_changed"] == [
        "rounding is downward"
    ]
    assert outcomes(run)["gradients/sigmoid/float32/backward"] == "passed"


def test_what_suites_change_on_purpose_is_not_named(torchstone):
    cases = "--case random/deterministic-fill --case training/autocast --case ops/neg/float32/typical"
    run = torchstone(f"{SIM} {cases} --case gradients/neg/float32/forward-mode")
    assert (run.status, "Left changed" in run.stdout) == (0, False)


def test_a_case_without_subcases_fails_unless_none_was_selected(torchstone):
    backend = """
        from torchstone.operators.families import catalogue
        catalogue()["cosh"].calls = lambda *args: iter(())
    """
    cases = "--case ops/cosh/float32/typical --case ops/sinh/float32/typical:absent"
    run = torchstone(f"run --backend cpu {cases}", backend=backend)
    assert run.failures("ops/cosh/float32/typical") == [("", "suite-error")]
    assert run.cases["ops/sinh/float32/typical"]["reason"] == "none of its subcases is selected"
