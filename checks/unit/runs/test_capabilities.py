"""A disclaimed capability is needed by no claimed subcase, on a simulated device that refuses it."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
from lacking.__main__ import report
from lacking.witnesses import WITNESSES

from torchstone.core.results import Selection
from torchstone.core.vocabulary import Capability, Level
from torchstone.runner import plan

pytestmark = pytest.mark.usefixtures("torchstone")

#: Where a call's needs lie in a keyword, in its operator, in OpInfo's own code, or in seeding.
TELLING = (
    "ops/{add,nn.functional.elu}/float32/arguments",
    "ops/{amax,gather,cat,multinomial}/*/error-samples",
    "ops/{zero_,uniform,_foreach_zero,as_strided}/float32/typical",
    "ops/{conj,mH}/complex64/typical",
    "ops/contiguous/float32/typical",
    "ops/nn.functional.fractional_max_pool2d/float32/arguments",
    "gradients/{add,sin}/float32/{backward,backward-arguments}",
    "gradients/sin/*/double-forward",
    "random/{uniform,rand_like}/float32/{replay,generator}",
    "random/state",
    "runtime/{current-stream,pinned-memory}",
    "training/{hooks,checkpointing,function-transforms}",
    "training/nn.{ReLU,BatchNorm1d}/float32/modules",
)


def _each_refusal():
    from lacking import audit, watch

    found = {}
    for capability, witness in WITNESSES.items():
        case_id, _, subcases = witness.partition(":")
        (case,) = plan.select("sim", Selection(Level.FULL, cases=(case_id,)))
        lacking = audit.failures(case, (subcases,), lacking=[capability])
        if capability is not Capability.SPARSE and capability is not Capability.COLLECTIVES:  # never on sim
            assert not audit.failures(case, (subcases,)), f"{witness} fails on a device that lacks nothing"
        disclaimed = audit.failures(case, (subcases,), lacking=[capability], disclaimed=[capability])
        found[capability] = (capability in watch.modelled, bool(lacking), disclaimed)
    return found


def test_each_refusal_bites_until_it_is_disclaimed():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(_each_refusal).result() == dict.fromkeys(Capability, (True, True, []))


def test_no_subcase_needs_more_than_it_declares_in_a_sample():
    assert report(TELLING) == 0
    assert report(["{ops,gradients,memory,random}/*/float32/*"], sample=1) == 0


def test_an_undeclared_need_is_found(monkeypatch, capsys):
    monkeypatch.setattr("torchstone.catalogue.needs._KEYWORDS", {})
    assert report(["ops/add/float32/arguments"]) == 1
    assert "add needs out" in capsys.readouterr().out


def test_a_device_that_lacks_everything_passes_once_it_says_so(torchstone, monkeypatch):
    monkeypatch.setenv("TORCHSTONE_LACKS", ",".join(Capability))
    profile = "[capabilities]\n" + "".join(f"{name} = false\n" for name in Capability)
    line = "run -n 1 --backend sim --import lacking.plant --op add --op t --op uniform --dtype float32"
    run = torchstone(line, profile=profile)
    assert run.status == 0, run.stdout + run.stderr
    assert run.cases["ops/add/float32/arguments"]["outcome"] == "passed"


def test_error_samples_need_no_kernel_but_their_own(torchstone):
    backend = """
        import torchstone.sim as sim

        def missing(*args, **kwargs):
            raise NotImplementedError

        def copy(target, source, non_blocking=False):
            if target.ndim > 64 or target.dtype == torch.float64:
                raise ValueError("no such tensor")
            return target.copy_(source)

        for name in ("uniform_", "normal_", "random_.from", "fill_.Scalar", "zero_"):
            sim.substitute(name, missing)
        sim.substitute("copy_", copy)
        sim.substitute("dot", lambda x, y: x.flatten()[0].clone())
    """
    line = "run -n 1 --backend sim --case 'ops/{amax,dot}/float32/error-samples:all'"
    run = torchstone(line, backend=backend, profile='dtypes = ["float32", "int64"]')
    assert run.cases["ops/amax/float32/error-samples"]["outcome"] == "passed"
    assert set(run.failures("ops/dot/float32/error-samples")) == {("all", "not-raised")}


@pytest.mark.release
def test_no_subcase_needs_more_than_it_declares():
    assert report() == 0
