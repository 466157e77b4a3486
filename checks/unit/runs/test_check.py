"""`torchstone check` judges one kernel, writes a script for its failure, and says that it ran."""

import json

import pytest

KERNELS = """
import os, torch

def softmax(x):
    if os.path.exists("mended"):
        return x.softmax(-1)
    return torch.nn.functional.pad(x, (0, -x.shape[1] % 4)).softmax(-1)[:, : x.shape[1]]

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, incoming):
        return incoming * ctx.saved_tensors[0] * (2 if os.path.exists("mended") else 1)

def square(x):
    return x**2

def example():
    return (torch.randn(3, 5),)

def bare():
    return torch.randn(3)

def crashing(x):
    os.abort()

number = 3
"""
OVERRIDE = "kernel('cosh')(lambda x: true_cosh(x).to(x.dtype))"
QUICK = "--level smoke -n 1 --dtype float32"


@pytest.fixture(autouse=True)
def kernels(tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    (tmp_path / "mine.py").write_text(KERNELS)


def test_a_failure_is_shrunk_and_scripted_and_its_rerun_passes_once_mended(torchstone, tmp_path):
    case = "kernel/softmax/float32/typical"
    run = torchstone(f"check mine:softmax --like softmax --domain 'ranks=2 finite' {QUICK} --case {case}")
    assert run.status == 1
    found = run.cases[case]["explanation"]
    assert found["call"].startswith("softmax(tensor([[1.0]]")
    assert "Domain: ranks=2 finite" in run.stdout
    script = tmp_path / "script.py"
    script.write_text((run.out / found["script"]).read_text())
    assert "import torchstone" not in script.read_text()
    assert torchstone.script(script) == 1

    (tmp_path / "mended").touch()
    command = next(line for line in run.stdout.splitlines() if "rerun: " in line)
    again = torchstone(command.partition("rerun: torchstone ")[2])
    assert (again.status, again.cases[case]["outcome"]) == (0, "passed")
    assert json.loads((again.out / "summary.json").read_text())["kernel"]
    assert f"The kernel was called {again.cases[case]['kernel_calls']} times" in again.stdout
    verified = torchstone("verify torchstone-logs/results.json")
    assert verified.status != 0
    assert "no part of the contract" in verified.stdout + verified.stderr


def test_a_wrong_gradient_against_a_reference_gets_a_script(torchstone):
    run = torchstone(f"check mine:Square.apply --reference mine:square --example mine:example {QUICK}")
    (failed,) = (case for case in run.cases.values() if case["outcome"] != "passed")
    assert (run.status, failed["id"]) == (1, "kernel/mine.Square.apply/float32/backward")
    assert "your mine:square in double precision" in run.stdout
    assert failed["oracle"] == "wider"
    assert torchstone.script(run.out / failed["explanation"]["script"]) == 1


def test_an_override_is_seen_to_run_or_else_nothing_is_verified(torchstone):
    run = torchstone(f"check torch:cosh --like cosh {QUICK} --case 'kernel/*/*/typical'", backend=OVERRIDE)
    case = run.cases["kernel/cosh/float32/typical"]
    assert (run.status, case["overrides"]) == (0, {"aten::cosh": case["kernel_calls"]})
    assert "Overrides that were reached: aten::cosh" in run.stdout
    run = torchstone(f"check torch:sinh --like sinh {QUICK} --case 'kernel/*/*/typical'", backend=OVERRIDE)
    assert (run.status, run.results["verdict"]) == (3, "unverified")


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("torch.func.hessian(torch.sum)(torch.ones(2)); torch.compile(torch.sin, backend='eager')", 0),
        ("rules = torch.library.Library('aten', 'IMPL'); rules.impl('cosh', abs, 'FuncTorchBatched')", 2),
    ],
)
def test_what_pytorch_loads_for_a_reference_is_no_override(torchstone, tmp_path, source, status):
    (tmp_path / "plain.py").write_text(f"import torch\n{source}\nsquare = torch.square\n")
    line = "check mine:square --reference plain:square --example mine:example --case 'kernel/*/*/typical'"
    run = torchstone(f"{line} {QUICK}")
    assert (run.status, "overrides aten::cosh" in run.stderr) == (status, bool(status))


def test_a_crash_is_a_failure(torchstone):
    run = torchstone(f"check mine:crashing --like relu {QUICK} --case 'kernel/*/*/state:*+after-other-data'")
    assert run.status == 1
    assert {symptom for _, symptom in run.failures("kernel/nn.functional.relu/float32/state")} == {"crashed"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent:f --like relu", "cannot import 'absent'"),
        ("mine:sofmax --like softmax", "softmax"),
        ("mine:number --like relu", "not callable"),
        ("mine.py:softmax --like softmax", "without .py"),
        ("mine:softmax --like sofmax", "softmax"),
        ("mine:softmax", "--like"),
        ("mine:softmax --like softmax --reference mine:square", "not allowed with"),
        ("mine:softmax --reference mine:square", "go together"),
        ("mine:softmax --reference mine:square --example mine:bare", "must be a tuple"),
        ("mine:softmax --like softmax --domain rank=2", "ranks"),
    ],
)
def test_bad_arguments_are_explained(torchstone, arguments, message):
    run = torchstone(f"check {arguments} -n 1")
    assert (run.status, message in run.stderr, "Traceback" in run.stderr) == (2, True, False)
