"""The path that every backend but the CPU takes, on the simulated PrivateUse1 device."""

from pathlib import Path

import pytest
import torch

from torchstone import __file__ as package
from torchstone.operators.families import catalogue
from torchstone.runner import plan

PROFILE = Path(package).parent / "sim" / "profile.toml"
SIM = "run --backend sim --import torchstone.sim -n 1"
COSH = "--case 'ops/cosh/{float32,float64}/typical'"


@pytest.mark.parametrize("device", ["sim", "sim:1"])
def test_every_axis_passes_on_a_right_device(torchstone, device):
    run = torchstone(
        f"{SIM} --backend {device} --profile {PROFILE} --op sinh --dtype float32 --dtype cdouble"
    )
    assert run.status == 0
    assert run.results["environment"]["device"] == ("sim:0" if device == "sim" else device)
    assert {case["outcome"] for case in run.cases.values()} == {"passed", "waived"}


def test_without_the_inherited_waivers_the_defects_of_the_cpu_show(torchstone):
    run = torchstone(f"{SIM} --case ops/sinh/bfloat16/every-value")
    assert run.status == 1
    assert "the last one fails as PyTorch's CPU is known to" in run.stdout


def test_a_dtype_in_which_nothing_defines_the_result_is_unverified(torchstone):
    def list_integers():  # as OpInfo does for MPS
        op, listed = catalogue()["nn.functional.glu"], {"sim": [torch.int32, torch.float32]}
        op.dtypes = lambda device, real=op.dtypes: listed.get(device) or real(device)
        plan.all_cases.cache_clear()

    torchstone.before = list_integers
    run = torchstone(f"{SIM} --case 'ops/nn.functional.glu/*/values'")
    assert {x["dtype"]: x["outcome"] for x in run.cases.values()} == {
        "float32": "passed",
        "int32": "unverified",
    }
    assert run.status == 0


def test_an_absent_index_is_unavailable(torchstone):
    run = torchstone(f"{SIM} --backend sim:2")
    assert (run.status, "no device 2" in run.stderr) == (3, True)


@pytest.mark.parametrize("elsewhere", ["cpu", "sim:1"])
def test_right_values_on_another_device_fail(torchstone, elsewhere):
    backend = f'library.impl("cosh", lambda x: x.cpu().cosh().to("{elsewhere}"), "PrivateUse1")'
    run = torchstone(f"{SIM} {COSH}", backend=backend)
    assert run.failures("ops/cosh/float32/typical") == [("4d", "device")]


def test_a_backends_global_mode_sees_its_calls_and_not_the_oracles(torchstone):
    backend = """
        class Partial(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                if func is torch.promote_types:
                    raise NotImplementedError
                return (torch.sinh if func is torch.cosh else func)(*args, **kwargs or {})

        Partial().__enter__()
    """
    run = torchstone(f"{SIM} --case 'ops/{{addr,cosh}}/float32/typical'", backend=backend)
    assert [case["outcome"] for case in run.cases.values()] == ["passed", "failed"]


def test_a_backends_global_mode_does_not_see_the_reference_of_a_module(torchstone):
    backend = """
        from torch.utils._python_dispatch import TorchDispatchMode

        class Partial(TorchDispatchMode):
            def __torch_dispatch__(self, func, types, args=(), kwargs=None):
                is_wide = any(getattr(x, "dtype", None) == torch.float64 for x in args)
                if is_wide or func.overloadpacket is torch.ops.aten.set_:  # deepcopy calls it for a buffer
                    raise NotImplementedError
                return func(*args, **kwargs or {})

        Partial().__enter__()
    """
    run = torchstone(f"{SIM} --case training/nn.BatchNorm1d/float32/modules", backend=backend)
    assert [case["outcome"] for case in run.cases.values()] == ["passed"]


def test_a_vendors_way_through_a_fork_server_and_the_lock_gives_the_same_cases(
    torchstone, tmp_path, monkeypatch
):

    monkeypatch.setenv("TORCHSTONE_LOCK_DIR", str(tmp_path))
    backend = """
        import torchstone.sim

        def cosh(x):
            open("parents", "a").write(open(f"/proc/{os.getppid()}/cmdline").read())
            return os.abort() if x.dtype == torch.float32 else x.cosh()

        torchstone.sim.substitute("cosh", cosh)
    """
    line = f"{SIM} {COSH} --case ops/sinh/float64/samples --case runtime/threads -n 2"
    forked = torchstone(line, backend=backend).cases
    assert ("forkserver" in (tmp_path / "parents").read_text(), list(tmp_path.glob("*.lock"))) == (False, [])
    monkeypatch.setattr("torchstone.runner.protocol._GPUS", ("sim",))
    assert torchstone(line, backend=backend).cases == forked
    assert ("forkserver" in (tmp_path / "parents").read_text(), len(list(tmp_path.glob("*.lock")))) == (
        True,
        1,
    )
    assert [case["outcome"] for case in forked.values()] == ["crashed", "passed", "passed", "passed"]


def test_a_poisoned_device_costs_one_case(torchstone):
    backend = """
        def stuck(*args):
            raise RuntimeError("device-side assert")

        def cosh(x):
            if x.dtype == torch.float32:
                torch.Tensor.cpu = stuck
            return x.clone().cosh_()

        library.impl("cosh", cosh, "PrivateUse1")
    """
    run = torchstone(f"{SIM} {COSH}", backend=backend)
    assert [case["outcome"] for case in run.cases.values()] == ["failed", "passed"]
