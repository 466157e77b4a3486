"""`torchstone init` leaves out only what a backend lacks, and tells of the rest."""

import tomllib

import pytest

from torchstone.cli import capability_trials
from torchstone.cli.survey import Survey
from torchstone.core import absence
from torchstone.core.results import Failure, Record
from torchstone.core.vocabulary import Capability, Outcome, Symptom
from torchstone.runner.execution import Options

UNEVEN = """
    import torchstone.sim as sim

    def flushed(x):
        return x * (x.abs() >= torch.finfo(x.dtype).tiny) if x.is_floating_point() else x

    def sqrt(x):
        if x.dtype == torch.bool:
            raise TypeError("unsupported operand type(s) for -: 'list' and 'int'")
        return flushed(x).sqrt().contiguous()

    def copy(target, source, non_blocking=False):
        if source.is_neg():
            os.kill(os.getpid(), signal.SIGKILL)
        if target.dtype == torch.complex128:
            raise TypeError("this framework doesn't support complex128")
        if target.dtype == torch.int16:
            raise NotImplementedError("there is no int16")
        if target.dtype == torch.int8:
            raise TypeError("unsupported operand type(s) for *: 'NoneType' and 'int'")
        return target.copy_(source)

    def slip(*args):
        raise TypeError("to_dlpack() takes no arguments; others are not supported")

    def missing(*args, **kwargs):
        raise NotImplementedError

    sim.substitute("sqrt", sqrt)
    sim.substitute("copy_", copy)
    torch.utils.dlpack.to_dlpack = torch.from_dlpack = slip
    # These would only take time.
    torch.compile = torch.nn.Module.__call__ = torch.use_deterministic_algorithms = missing
    torch.Stream = torch.amp.GradScaler = torch.optim.Optimizer.__init__ = missing
"""


def test_it_writes_the_narrowest_true_profile(torchstone, tmp_path):
    run = torchstone("init p.toml --backend sim --op sqrt", backend=UNEVEN)
    assert run.status == 0, run.stderr
    profile = tomllib.loads((tmp_path / "p.toml").read_text())
    asked = {"views", "lazy_views", "memory_format", "inplace", "out", "serialization", "dlpack", "backward"}
    assert asked.intersection(profile["capabilities"]) == {"lazy_views", "memory_format"}
    assert profile["numerics"] == {"flush_to_zero": True}
    assert {"bool", "int8", "uint16"} <= set(profile["dtypes"])
    assert not {"int16", "complex128"}.intersection(profile["dtypes"])
    assert "exclusions" not in profile
    assert "ops/sqrt/bool/typical: TypeError: unsupported operand" in run.stdout
    assert "dlpack: TypeError: to_dlpack()" in run.stdout


def test_an_interrupted_probe_saves_what_it_has_learnt(torchstone, tmp_path):
    backend = """
        import torchstone.sim as sim

        def missing(x):
            raise NotImplementedError

        def interrupt(x):
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)

        sim.substitute("cosh", missing)
        sim.substitute("sinh", lambda x: interrupt(x) if x.dtype == torch.float64 else x.sinh())
    """
    run = torchstone("init p.toml -n 1 --backend sim --op cosh --op sinh --op tan", backend=backend)
    text = (tmp_path / "p.toml").read_text()
    profile = tomllib.loads(text)
    assert (run.status, profile["operators"], "capabilities" in profile) == (130, ["sinh", "tan"], False)
    assert {"float64", "complex64"} <= set(profile["dtypes"])
    for told in (run.stdout, text):
        assert "2 operators not probed: sinh, tan" in told
        assert "capabilities not probed: views, " in told


def raised(message):
    return Failure("subcase", Symptom.RAISED, message)


def failed(*failures, op="add"):
    return Record("id", "ops", op, "float32", Outcome.FAILED, None, 0, failures=list(failures))


MISSING = raised("NotImplementedError: Could not run 'aten::addmv.out' with arguments from the 'x' backend")
SLOW = Failure("subcase", Symptom.TIMEOUT, "no result after 60 s")


@pytest.mark.parametrize(
    ("message", "absent"),
    [
        ("NotImplementedError", True),
        ("RuntimeError: \"add\" not implemented for 'Half'", True),
        ("RuntimeError: Backend doesn't support synchronizing all streams on device.", True),
        ("OperatorNotFound: Operator with name aten::add has no lowering", True),
        ("TypeError: unsupported operand type(s) for +: 'NotImplementedType' and 'int'", False),
        ("UFuncTypeError: ufunc 'add' not supported for the input types", False),
        ("FileNotFoundError: kernels/add.spv", False),
        ("KeyError: 'NotImplemented'", False),
        ("RuntimeError: unsupported operation: some elements refer to a single memory location", False),
        ("RuntimeError: the matrix does not fit in the tile memory", False),
    ],
)
def test_only_a_real_sign_is_taken_for_absence(message, absent):
    assert absence.is_absent(raised(message)) == absent


@pytest.mark.parametrize(
    ("failures", "lacks"),
    [
        ([MISSING], True),
        ([raised("AttributeError: module 'torch.x' has no attribute 'get_rng_state'")], True),
        ([raised("AttributeError: 'NoneType' object has no attribute 'shape'")], False),
        ([SLOW], False),
        ([MISSING, SLOW], False),
        ([MISSING, Failure("subcase", Symptom.VALUE, "got 1, expected 2")], False),
    ],
)
def test_a_capability_is_dropped_only_if_every_failure_shows_its_lack(failures, lacks):
    found = Survey(Options("sim"))
    capability_trials._conclude(found, Capability.OUT, list(map(failed, failures)))
    assert (Capability.OUT in found.lacking, Capability.OUT in found.failing) == (lacks, not lacks)


def test_a_missing_operator_costs_no_capability_and_a_timeout_no_claim():
    typical = {("addmv", "float32"): failed(MISSING), ("add", "float32"): failed(SLOW)}
    found = Survey(Options("sim"), list(typical), typical)
    assert (found.operators, "float32" in found.dtypes, found.gaps) == (["add"], True, {})
    capability_trials._conclude(found, Capability.FUNCTION_TRANSFORMS, [failed(MISSING, op=None)])
    assert not found.lacking
