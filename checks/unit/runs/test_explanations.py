"""A failure is shrunk, what it depends on is named, and one bug is one entry."""

import pytest

SIM = "run --backend sim --import torchstone.sim -n 1"

BUGS = {
    "offset": (
        "mul.Tensor",
        "lambda x, y: x * y.as_strided(y.shape, y.stride(), 0)",
        "ops/mul/float32/layouts",
        "only when the second operand has an offset",
    ),
    "size": (
        "cosh",
        "lambda x: x.cosh() * (x.numel() <= 2048)",
        "ops/cosh/float32/sizes",
        "from 2,049 elements; 2,048 pass",
    ),
    "value": (
        "cosh",
        "lambda x: x.cosh().nan_to_num(1, torch.inf)",
        "ops/cosh/float32/values:nan",
        "only when the operand holds NaN",
    ),
    "keyword": ("add.Tensor", "lambda x, y, alpha=1: x + y", "ops/add/float32/typical", "only with alpha="),
    "beside NaN": (
        "neg",
        "lambda x: torch.complex(-x.real, torch.where(x.real.isnan(), x.imag, -x.imag))",
        "ops/neg/complex64/values:nan+somej",
        "only when the operand holds NaN",
    ),
    "form": ("cosh_", "lambda x: x", "ops/cosh/float32/forms", "only in place"),
}


def planted(overload, kernel):
    return f"import torchstone.sim; torchstone.sim.substitute({overload!r}, {kernel})"


@pytest.mark.parametrize(("overload", "kernel", "case", "condition"), BUGS.values(), ids=BUGS)
def test_the_condition_is_named_and_the_script_shows_the_bug(
    torchstone, tmp_path, overload, kernel, case, condition
):
    run = torchstone(f"{SIM} --case {case}", backend=planted(overload, kernel))
    (found,) = (record["explanation"] for record in run.cases.values())
    assert [text[: len(condition)] for text in found["conditions"]] == [condition]
    assert condition in run.stdout
    assert torchstone.script(run.out / found["script"]) == 1
    (tmp_path / "planted.py").write_text("")
    assert torchstone.script(run.out / found["script"]) == 0


def test_a_script_has_the_earlier_call_that_a_cache_remembers(torchstone, tmp_path):
    kernel = (
        "lambda x, slope=0.01, kept={}: torch.nn.functional.leaky_relu(x, kept.setdefault(x.shape, slope))"
    )
    run = torchstone(
        f"{SIM} --case ops/nn.functional.leaky_relu/float32/layouts", backend=planted("leaky_relu", kernel)
    )
    (record,) = run.cases.values()
    assert torchstone.script(run.out / record["explanation"]["script"]) == 1
    (tmp_path / "planted.py").write_text("")
    assert torchstone.script(run.out / record["explanation"]["script"]) == 0


def test_one_wrong_kernel_under_several_operators_is_one_entry(torchstone):
    cases = "--case 'gradients/{sin,cos}/float{32,64}/backward' --case 'ops/{cos,tan}/float{32,64}/typical'"
    run = torchstone(f"{SIM} {cases}", backend=planted("cos", "lambda x: x.cos() * 1.01"))
    assert run.stdout.count("\nFAILED ") == 1
    assert "\nFAILED ops/cos/float32/typical" in run.stdout
    assert "aten::cos is wrong: 4 cases of cos, sin in float32, float64" in run.stdout
    assert (
        torchstone.script(run.out / run.cases["gradients/sin/float32/backward"]["explanation"]["script"]) == 1
    )


def test_a_kernel_that_goes_through_the_host_is_listed_and_can_be_forbidden(torchstone):
    backend = (
        'import torchstone.sim; library.impl("cosh", lambda x: x.cpu().cosh().to(x.device), "PrivateUse1")'
    )
    line = f"{SIM} --case 'ops/{{cosh,sinh,nonzero,to}}/float32/typical'"
    allowed = torchstone(f"{line} --out allowed", out="allowed", backend=backend, profile="")
    assert (allowed.status, "fall back to the CPU: aten::cosh\n" in allowed.stdout) == (0, True)
    forbidden = torchstone(line, backend=backend, profile='cpu_fallback = "forbid"')
    assert forbidden.failures("ops/cosh/float32/typical") == [("4d", "cpu-fallback")]
    assert forbidden.results["counts"]["failed"] == 1
