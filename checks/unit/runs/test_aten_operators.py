"""An overload that OpInfo lacks is judged where a backend has it, and demanded of none."""

import pytest
import torch

from torchstone.explain import source
from torchstone.operators.names import resolve

CASE = "ops/aten.gelu_backward/float32/forms"
SIM = f"run --backend sim --import torchstone.sim -n 1 --case {CASE}"
#: As on a device whose fallback refuses what it has no kernel for.
NO_KERNEL = """
def refuse(*args, **kwargs):
    raise NotImplementedError("no such kernel")

for name in {names}:
    kernel(name)(refuse)
"""
BOTH = ["gelu_backward", "gelu_backward.grad_input"]


def test_a_backend_without_the_kernel_is_unverified(torchstone):
    case = torchstone(SIM, backend=NO_KERNEL.format(names=BOTH)).cases[CASE]
    assert (case["outcome"], case["checks"]) == ("unverified", 0)
    assert "has no kernel" in case["reason"]


def test_a_kernel_of_its_own_may_not_refuse(torchstone):
    own = "import torchstone.sim\ntorch.sim.substitute('gelu_backward.grad_input', refuse)"
    run = torchstone(SIM, backend=NO_KERNEL.format(names=[]) + own)
    assert {symptom for _, symptom in run.failures(CASE)} == {"raised"}


def test_nor_may_the_cpu(torchstone):
    run = torchstone(f"run --backend cpu -n 1 --case {CASE}", backend=NO_KERNEL.format(names=BOTH))
    assert run.cases[CASE]["outcome"] == "failed"


def test_the_script_of_a_wrong_out_overload_calls_it_by_its_own_keyword(torchstone):
    backend = """
    @kernel("gelu_backward.grad_input")
    def wrong(grad, x, *, approximate="none", grad_input):
        return grad_input.resize_(x.shape).copy_(grad)
    """
    run = torchstone(f"run --backend cpu -n 1 --case {CASE}", backend=backend)
    (script,) = (run.out / "repro").iterdir()
    assert "torch.ops.aten.gelu_backward.grad_input(" in script.read_text()
    assert "grad_input=out0" in script.read_text()
    assert torchstone.script(script) == 1


@pytest.mark.parametrize(("emptied", "failures"), [("not training", set()), ("True", {("general", "shape")})])
def test_saved_statistics_may_be_emptied_only_in_evaluation(torchstone, emptied, failures):
    backend = f"""
    @kernel("native_batch_norm.out")
    def by_the_functional_form(*args, out, save_mean, save_invstd):
        targets, training = (out, save_mean, save_invstd), args[5]
        for target, result in zip(targets, torch.native_batch_norm(*args)):
            target.resize_(0) if {emptied} and target is not out else target.copy_(result)
        return targets
    """
    case = "ops/aten.native_batch_norm.out/float32/typical"
    run = torchstone(
        f"run --backend cpu -n 1 --no-shrink --case {case}:{{general,evaluation}}", backend=backend
    )
    assert (set(run.failures(case)), run.cases[case]["checks"] > 0) == (failures, True)


@pytest.mark.parametrize(
    "name", ["gelu_backward", "aten::gelu_backward.grad_input", "aten.gelu_backward.default"]
)
def test_it_has_the_names_that_a_trace_prints(name):
    assert [op.full_name for op in resolve(name)] == ["aten.gelu_backward"]


def test_the_public_operator_selects_it_too():
    found = [op.full_name for op in resolve("gelu")]
    assert found[0] == "nn.functional.gelu"
    assert "aten.gelu_backward" in found


def test_only_a_device_without_a_kernel_gets_a_stand_in_for_one_that_the_cpu_has():
    silu, gelu = (resolve(f"aten.{name}_backward")[0].aten for name in ("silu", "gelu"))
    assert silu.has_stand_in("xla")
    assert not any([silu.has_stand_in("cpu"), gelu.has_stand_in("xla")])


def test_a_script_goes_on_past_a_kernel_that_the_cpu_lacks():
    def doubled(x):
        return torch.ops.aten.mm.dtype(x, x, torch.float32).mul(2)

    names, x = source.Names(), torch.ones(3, 3).half()
    names.bind(x, "x")
    assert source.statements(doubled, [x], {}, names) == [
        "t0 = torch.ops.aten.mm.dtype(x, x, torch.float32)",
        "t1 = t0.mul(2)",
        "result = t1",
    ]
