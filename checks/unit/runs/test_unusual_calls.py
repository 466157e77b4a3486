"""Pieces of larger tensors, dtypes that an operator lacks, and a second device."""

SIM = "run --backend sim --import torchstone.sim -n 1"
ABORTS = """
@kernel("mse_loss")
def mse_loss(x, y, reduction=1):
    if x.dtype == torch.int64:
        {on_integers}
    squares = (x - y).square()
    return [squares, squares.mean(), squares.sum()][reduction]
"""


def only_script(run):
    (script,) = (run.out / "repro").iterdir()
    return script


def test_a_kernel_that_misreads_a_views_history_fails_and_gets_a_script(torchstone):
    backend = """
    @kernel("cosh")
    def cosh(x):
        is_window = x._base is not None and x._base.ndim == x.ndim > 1
        return true_cosh(x).to(x.dtype) + is_window
    """
    run = torchstone("run --backend cpu -n 1 --case 'ops/cosh/float32/{layouts,pieces}'", backend=backend)
    assert run.cases["ops/cosh/float32/layouts"]["outcome"] == "passed"
    assert {name.rpartition("@")[2] for name, _ in run.failures("ops/cosh/float32/pieces")} == {
        "run",
        "window",
    }
    assert "x0 = x0_storage[1:" in only_script(run).read_text()
    assert torchstone.script(only_script(run)) == 1


def test_a_crash_in_another_dtype_fails_and_its_script_accepts_a_refusal(torchstone):
    case = "ops/nn.functional.mse_loss/float32/other-dtypes"
    run = torchstone(f"run --backend cpu -n 1 --case {case}", backend=ABORTS.format(on_integers="os.abort()"))
    assert {(name.rpartition("@")[2], symptom) for name, symptom in run.failures(case)} == {
        ("int64", "crashed")
    }
    assert torchstone.script(only_script(run)) != 0
    module = torchstone.directory / "planted.py"
    crashing = module.read_text()
    for mend in ("raise TypeError", "return x"):
        module.write_text(crashing.replace("os.abort()", mend))
        assert torchstone.script(only_script(run)) == 0


def test_an_answer_in_another_dtype_passes(torchstone):
    case = "ops/nn.functional.mse_loss/float32/other-dtypes"
    run = torchstone(f"run --backend cpu -n 1 --case {case}", backend=ABORTS.format(on_integers="return x"))
    assert run.cases[case]["outcome"] == "passed"


def test_a_kernel_that_is_wrong_on_the_second_device_fails_there_alone(torchstone):
    backend = """
    import torchstone.sim

    def cosh(x):
        return (true_cosh(x.cpu()).to(x.dtype) + x.device.index).to(x.device)

    library.impl("cosh", cosh, "PrivateUse1")
    """
    run = torchstone(f"{SIM} --case '*/cosh/float32/{{typical,second-device}}'", backend=backend)
    assert run.cases["ops/cosh/float32/typical"]["outcome"] == "passed"
    assert run.cases["runtime/cosh/float32/second-device"]["outcome"] == "failed"
    assert "device = torch.device('sim:1')" in only_script(run).read_text()
    assert torchstone.script(only_script(run)) == 1
